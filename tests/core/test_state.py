import copy

import pytest
import torch
from safetensors.torch import load
from torch import nn

from perdure.core.state import dump, restore
from perdure.errors import PerdureError


def tied():
    module = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    module[2].weight = module[0].weight
    return module


def test_a_restored_module_is_equal_and_keeps_ties_and_frozen_weights():
    source, target = tied(), tied()
    source(torch.randn(4, 3))
    target[0].bias.requires_grad_(False)
    restore(target, load(dump(source)))
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)
    assert target[2].weight is target[0].weight
    assert target[0].weight.requires_grad and not target[0].bias.requires_grad
    assert dict(target.named_buffers()).keys() == dict(source.named_buffers()).keys()


def test_equal_states_give_equal_bytes_whatever_their_layout():
    module = nn.Conv2d(3, 4, 2)
    assert dump(copy.deepcopy(module).to(memory_format=torch.channels_last)) == dump(module)


def test_views_of_one_tensor_are_stored_apart():
    module, whole = nn.Module(), torch.arange(6.0)
    for name, view in {"end": whole[2:], "whole": whole, "none": whole[:0]}.items():
        module.register_buffer(name, view)
    torch.testing.assert_close(load(dump(module)), dict(module.state_dict()))


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_tensors_may_have_grown(device):
    source, target = nn.Linear(3, 5), nn.Linear(3, 1, device=device)
    restore(target, load(dump(source)))
    assert torch.equal(target(torch.ones(3)), source(torch.ones(3)))


def test_other_names_are_refused_and_nothing_changes():
    target = nn.Linear(3, 1)
    before = dump(target)
    with pytest.raises(PerdureError, match="'bias', 'extra'"):
        restore(target, {"weight": torch.zeros(1, 3), "extra": torch.zeros(1)})
    assert dump(target) == before
