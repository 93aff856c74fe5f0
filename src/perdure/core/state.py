"""A module's state as named tensors, and back. Nothing is ever pickled."""

from collections.abc import Mapping

import safetensors.torch
from torch import Tensor, nn

from perdure.errors import PerdureError, listing


def dump(module: nn.Module, **more: Tensor) -> bytes:
    """Equal states give equal bytes, which is how versions come to share a file."""
    tensors: dict[str, Tensor] = {}
    seen: set[int] = set()
    for name, tensor in (module.state_dict() | more).items():
        tensor = tensor.cpu().contiguous()
        # safetensors refuses tensors that share memory, as tied weights do.
        storage = tensor.untyped_storage().data_ptr()
        tensors[name] = tensor.clone() if storage in seen else tensor
        seen.add(storage)
    return safetensors.torch.save(tensors)


def restore(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Give a module the stored tensors, whatever shapes they have grown to, on the device where it already is.

    The module takes the tensors themselves, to save a copy. Clone them first if anything else still uses them.
    """
    slots = module.state_dict(keep_vars=True)
    if differing := slots.keys() ^ tensors.keys():
        raise PerdureError(f"The stored weights do not fit the network. They differ in {listing(sorted(differing))}.")
    replacements: dict[int, Tensor] = {}
    for name, slot in slots.items():
        tensor = tensors[name] if slot.is_meta else tensors[name].to(slot.device)
        if isinstance(slot, nn.Parameter):
            tensor = nn.Parameter(tensor, slot.requires_grad)
        owner, _, attribute = name.rpartition(".")
        # Tied weights stay tied.
        setattr(module.get_submodule(owner), attribute, replacements.setdefault(id(slot), tensor))
