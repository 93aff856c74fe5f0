"""The default recipe."""

from perdure.methods.frozen.class_means import MeansEstimator
from perdure.methods.frozen.closed_form import ClosedForm
from perdure.methods.frozen.lda import LdaEstimator, LdaSpec
from perdure.methods.frozen.ridge import RidgeEstimator, RidgeSpec


class Auto(ClosedForm):
    """The best closed-form head on a frozen backbone, chosen again at every update.

    It keeps the statistics of ridge, lda and class-means, and serves the one, or the blend of the best two, with the
    least log loss on held-out examples. fecam is left out, because it stores a matrix for every class.
    """

    sections = (RidgeSpec, LdaSpec)
    kinds = (RidgeEstimator, LdaEstimator, MeansEstimator)
