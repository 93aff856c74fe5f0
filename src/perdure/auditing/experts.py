"""What a merging method tells of each task's expert, and each task's share in the weights that result."""

from perdure.settings.spec import Spec


class Layer(Spec):
    name: str
    effective: float
    quantiles: tuple[float, float, float]
    """The tenth, fiftieth and ninetieth percentiles of its single weights' coefficients."""


class Coefficients(Spec):
    """The new expert's share in one merge."""

    nominal: float
    """What the schedule asked for."""
    effective: float
    """The mean of the weights' own coefficients, weighted by the running importance."""
    kept: float
    """The same mean, weighted by the square of how far each weight is from the previous model's."""
    layers: list[Layer]
    nominal_shares: list[float]
    """Of each expert so far in the merged weights, were all their importances equal. They sum to 1."""
    effective_shares: list[float]
    """The same with the importances that they had, as a mean over the weights like `effective`."""


class Expert(Spec):
    """A task's model just before it is merged."""

    epochs: int
    accuracy: float | None = None
    """On its own task's scored examples, in the run's label space. Only an experiment has them."""
    coefficients: Coefficients | None = None
