"""FeCAM."""

from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from perdure.core.net import Head
from perdure.methods.frozen.closed_form import ClosedForm
from perdure.methods.frozen.estimators import Estimator
from perdure.nets.heads import Mahalanobis
from perdure.ops import solvers
from perdure.ops.moments import Moments
from perdure.settings.spec import Section


class FecamSpec(Section):
    section = "fecam"
    shrinkage: float | None = Field(
        default=None,
        gt=0,
        description="Added to each covariance, relative to its mean variance; unset, held-out data chooses.",
    )


class FecamEstimator(Estimator):
    name, kind, usual = "fecam", "per-class", 1.0

    @property
    def shrinkage(self) -> float | None:
        return self.recipe[FecamSpec].shrinkage

    def head(self, width: int) -> Head:
        return Mahalanobis(width)

    def view(self, head: Mahalanobis, features: Tensor) -> Tensor:
        return F.normalize(features)

    def solve(self, head: Mahalanobis, moments: Moments, shrinkage: float) -> dict[str, Tensor]:
        return {"means": moments.means.clone(), "whiteners": solvers.fecam(moments, shrinkage)}


class Fecam(ClosedForm):
    """The nearest class mean, each measured under that class's own correlation matrix.

    From Goswami et al., 2023, in its version for ViTs. The authors fix the shrinkage at 1; set fecam.shrinkage=1 for
    that. It stores a matrix for every class, and needs many examples of each.
    """

    sections = (FecamSpec,)
    kinds = (FecamEstimator,)
