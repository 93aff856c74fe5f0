"""Linear discriminant analysis."""

from pydantic import Field
from torch import Tensor

from perdure.core.net import Head
from perdure.methods.frozen.closed_form import ClosedForm
from perdure.methods.frozen.estimators import Estimator
from perdure.nets.heads import Linear
from perdure.ops import solvers
from perdure.ops.moments import Moments
from perdure.settings.spec import Section


class LdaSpec(Section):
    section = "lda"
    shrinkage: float | None = Field(
        default=None,
        gt=0,
        description="Added to the covariance, relative to its mean variance; unset, held-out data chooses.",
    )


class LdaEstimator(Estimator):
    name, kind, usual = "lda", "pooled", 0.05

    @property
    def shrinkage(self) -> float | None:
        return self.recipe[LdaSpec].shrinkage

    def head(self, width: int) -> Head:
        return Linear(width)

    def solve(self, head: Linear, moments: Moments, shrinkage: float) -> dict[str, Tensor]:
        weight, bias = solvers.lda(moments, shrinkage)
        return {"weight": weight, "bias": bias}

    def scale(self, head: Linear, moments: Moments) -> float:
        """How much more a class's mean scores for its own class than for a random one, on average.

        With few examples for the width, that falls severalfold as more are added.
        """
        gap = float((head.weight.detach() * (moments.means - moments.means.mean(0))).sum(1).mean())
        return gap if gap > 0 else 1.0


class Lda(ClosedForm):
    """One Gaussian a class, all with the same covariance.

    Priors are equal, so a common class gains nothing from its count. Each distance is corrected for the noise in that
    class's mean, which would otherwise count against rare classes.
    """

    sections = (LdaSpec,)
    kinds = (LdaEstimator,)
