import json

import numpy as np
import safetensors.torch
import torch
from api.journeys import Ran, state
from experiments import ranked
from experiments.launching import PATIENCE, reserved_port, started
from nets.test_timm_import import TINY_VIT, VIT, save

import perdure


def tensors(run):
    """All that the model holds, and its last logits. A basis stands for the subspace that it spans."""
    stored, method = state(run / "model"), perdure.audit(run).setup.method
    parts = stored.keys() & {"backbone", "top", "head", "method"}
    found = {f"{part} {k}": x for part in parts for k, x in safetensors.torch.load(stored[part]).items()}
    del found["head familiar"]
    found["logits"] = torch.from_numpy(np.load(run / "tasks/1-logits.npy"))
    return {name: x @ x.T if "spaces" in name and method != "owm" else x for name, x in found.items()}


def differing(*runs):
    """Rounding alone is a millionth, but where it tips a ReLU it can come to a part in a thousand."""
    ours, theirs = ({name: x.double().nan_to_num() for name, x in tensors(run).items()} for run in runs)
    return [name for name, x in theirs.items() if x.shape != ours[name].shape or x.dist(ours[name]) > 0.01 * x.norm()]


def test_two_processes_do_what_one_does(tmp_path, data, monkeypatch):
    """One launch serves every check, since starting the processes is most of the cost."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "vit").mkdir()
    save(tmp_path / "vit", VIT, TINY_VIT)
    with reserved_port() as port:
        options = ("--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port)
        with started(
            tmp_path / "log", "torch.distributed.run", *options, "-m", "experiments.ranked", tmp_path, data
        ) as both:
            assert both.wait(PATIENCE) == 0, (tmp_path / "log").read_text()
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))

    rows = {case: ranked.do(case, tmp_path / "alone" / case, data) for case in ranked.CASES}
    differences = {case: differing(tmp_path / case, tmp_path / "alone" / case) for case in ranked.CASES}
    assert not {case: names for case, names in differences.items() if names}
    for case, count in rows.items():
        assert max(first["rows"][case], second["rows"][case]) <= 0.6 * count, case

    assert first["resumed"]
    assert state(tmp_path / "broken/model") == state(tmp_path / "memory/model")

    assert (first["writes"] > 0, second["writes"], second["command"]) == (True, 0, [0, "", ""])
    assert Ran(*first["command"]).json["matrix"] == perdure.audit(tmp_path / "naive").matrix

    refusals = [Ran(*each["refused"]) for each in (first, second)]
    assert sorted((x.status, "magmax cannot run under torchrun" in x.err) for x in refusals) == [(2, False), (2, True)]
    assert not (tmp_path / "magmax").exists()
