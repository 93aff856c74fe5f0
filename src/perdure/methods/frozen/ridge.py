"""Random features with ridge regression."""

from collections.abc import Iterable

from pydantic import Field
from torch import Tensor

from perdure.core.net import Head, Net
from perdure.methods.frozen.closed_form import ClosedForm
from perdure.methods.frozen.estimators import Estimator
from perdure.nets.heads import RandomFeatures
from perdure.nets.vision import Vit
from perdure.ops import solvers
from perdure.ops.moments import Moments
from perdure.settings.spec import FIXED, Section

USUAL, WIDE = 4096, 10_000
"""Random features. The wide head is for many examples, and costs little only beside a ViT's encoding of them."""


class RidgeSpec(Section):
    section = "ridge"
    features: int | None = Field(
        default=None,
        ge=1,
        le=20_000,
        description=f"How many random features; unset, {USUAL:,}, or {WIDE:,} if a ViT's first batch has more images.",
        json_schema_extra=FIXED,
    )
    shrinkage: float | None = Field(
        default=None,
        gt=0,
        description="The penalty, relative to the features' mean scatter; unset, held-out data chooses.",
    )


class RidgeEstimator(Estimator):
    name, kind, usual = "ridge", "pooled", 0.1

    @property
    def shrinkage(self) -> float | None:
        return self.recipe[RidgeSpec].shrinkage

    def head(self, width: int) -> Head:
        return RandomFeatures(width, self.recipe[RidgeSpec].features or USUAL)

    def begin(self, head: RandomFeatures, net: Net, examples: int) -> None:
        if self.recipe[RidgeSpec].features is None and isinstance(net.backbone, Vit) and examples > USUAL:
            head.resize(WIDE)

    def meet(self, head: RandomFeatures, others: Iterable[RandomFeatures]) -> None:
        head.resize(min(len(other.projection) for other in (head, *others)))

    def view(self, head: RandomFeatures, features: Tensor) -> Tensor:
        return head.expand(features)

    def mean_view(self, head: RandomFeatures, means: Tensor, covariance: Tensor) -> Tensor:
        return head.expected(means, covariance)

    def solve(self, head: RandomFeatures, moments: Moments, shrinkage: float) -> dict[str, Tensor]:
        return {"weight": solvers.ridge(moments, shrinkage) * solvers.rarity_gain(moments.counts)[:, None]}


class Ridge(ClosedForm):
    """Ridge regression on a wide layer of fixed random features.

    The head of RanPAC (McDonnell et al., 2023), with four departures: features are scaled to length one; every class
    weighs the same; the scores of classes with few examples are scaled up; and the penalty is chosen on held-out
    examples of all classes, not of the last task alone.
    """

    sections = (RidgeSpec,)
    kinds = (RidgeEstimator,)
