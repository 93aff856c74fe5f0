"""Nearest class mean."""

from torch import Tensor
from torch.nn import functional as F

from perdure.core.net import Head
from perdure.methods.frozen.closed_form import ClosedForm
from perdure.methods.frozen.estimators import Estimator
from perdure.nets.heads import Linear
from perdure.ops.moments import Moments


class MeansEstimator(Estimator):
    name, kind = "class-means", "none"

    def head(self, width: int) -> Head:
        return Linear(width, unit=True)

    def solve(self, head: Linear, moments: Moments, shrinkage: float) -> dict[str, Tensor]:
        return {"weight": F.normalize(moments.means)}


class ClassMeans(ClosedForm):
    """The class whose mean feature has the largest cosine with the input's.

    The smallest and quickest head, known as SimpleCIL (Zhou et al., 2023). The scores of old classes never move.
    """

    kinds = (MeansEstimator,)
