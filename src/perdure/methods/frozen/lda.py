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
        """Scaled so that the class means score on average 1 more for their own class than for a random one.

        With few examples for the width, raw logits shrink severalfold when the probe's are added, and by then the
        temperature has been fitted.
        """
        weight, bias = solvers.lda(moments, shrinkage)
        gap = (weight * (moments.means - moments.means.mean(0))).sum(1).mean()
        scale = gap.where(gap > 0, 1)
        return {"weight": weight / scale, "bias": bias / scale}


class Lda(ClosedForm):
    """One Gaussian a class, all with the same covariance.

    Priors are equal, so a common class gains nothing from its count. Each distance is corrected for the noise in that
    class's mean, which would otherwise count against rare classes.
    """

    sections = (LdaSpec,)
    kinds = (LdaEstimator,)
