"""Continual model merging."""

from perdure.core.method import Method
from perdure.methods.merging.anchors import CmmEwc, CmmJoint, CmmNaive
from perdure.methods.merging.baselines import Dare, FisherMerge, MagMax, RegMean, TaskArithmetic, Ties
from perdure.methods.merging.cmm import Cmm

METHODS: dict[str, type[Method]] = {
    "cmm": Cmm,
    "cmm-naive": CmmNaive,
    "cmm-joint": CmmJoint,
    "cmm-ewc": CmmEwc,
    "magmax": MagMax,
    "task-arithmetic": TaskArithmetic,
    "ties": Ties,
    "dare": Dare,
    "fisher-merge": FisherMerge,
    "regmean": RegMean,
}
