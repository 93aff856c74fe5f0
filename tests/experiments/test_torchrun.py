import json

import numpy as np
import safetensors.torch
import torch
from api.journeys import Ran, state
from experiments import ranked
from experiments.launching import PATIENCE, reserved_port, started

import perdure


def tensors(run):
    """All that the model holds. A basis stands for the subspace that it spans."""
    stored, method = state(run / "model"), perdure.audit(run).setup.method
    parts = ("backbone", "head", "method")
    found = {f"{part} {k}": x for part in parts for k, x in safetensors.torch.load(stored[part]).items()}
    del found["head familiar"]
    return {name: x @ x.T if "spaces" in name and method != "owm" else x for name, x in found.items()}


def test_two_processes_do_what_one_does(tmp_path, data):
    """One launch serves every check, since starting the processes is most of the cost."""
    with reserved_port() as port:
        options = ("--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port)
        with started(
            tmp_path / "log", "torch.distributed.run", *options, "-m", "experiments.ranked", tmp_path, data
        ) as both:
            assert both.wait(PATIENCE) == 0, (tmp_path / "log").read_text()
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))

    for case in ranked.CASES:
        rows, alone, together = (
            ranked.do(case, tmp_path / "alone" / case, data),
            tmp_path / "alone" / case,
            tmp_path / case,
        )
        torch.testing.assert_close(tensors(together), tensors(alone), rtol=1e-3, atol=1e-4, equal_nan=True)
        logits = [np.load(run / "tasks/1-logits.npy") for run in (together, alone)]
        np.testing.assert_allclose(*logits, rtol=1e-3, atol=1e-3, err_msg=case)
        assert first["rows"][case] + second["rows"][case] == rows
        assert second["rows"][case] >= 0.4 * rows

    assert first["resumed"]
    assert state(tmp_path / "broken/model") == state(tmp_path / "memory/model")

    assert (first["writes"] > 0, second["writes"], second["command"]) == (True, 0, [0, "", ""])
    assert Ran(*first["command"]).json["matrix"] == perdure.audit(tmp_path / "naive").matrix

    silent, told = sorted(Ran(*each["refused"]) for each in (first, second))
    assert (silent, told.status, "magmax cannot run under torchrun" in told.err) == ((2, "", ""), 2, True)
    assert not (tmp_path / "magmax").exists()
