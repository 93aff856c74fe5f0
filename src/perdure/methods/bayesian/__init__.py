"""Bayesian continual learning and generative replay."""

from perdure.core.method import Method
from perdure.methods.bayesian.coreset import CoresetOnly, VclCoreset
from perdure.methods.bayesian.slca import Cofima, Slca
from perdure.methods.bayesian.variational import Hybrid, Vcl, Vgr

METHODS: dict[str, type[Method]] = {
    "vcl": Vcl,
    "vcl-coreset": VclCoreset,
    "coreset-only": CoresetOnly,
    "vgr": Vgr,
    "vcl-vgr": Hybrid,
    "slca": Slca,
    "cofima": Cofima,
}
