"""The audit of one run."""

from perdure.auditing.logits import LabelSpace, Standing
from perdure.auditing.matrix import Figures


class Audit(Figures):
    label_spaces: dict[LabelSpace, Figures] | None = None
    standings: list[Standing] | None = None
