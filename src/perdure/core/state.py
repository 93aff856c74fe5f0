"""A module's state as named tensors, and back. Nothing is ever pickled."""

from collections.abc import Mapping

import safetensors.torch
import torch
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


def pack(module: nn.Module) -> Tensor:
    """A module's whole state as one tensor of bytes, which a method can keep as a buffer."""
    return as_tensor(dump(module))


def unpack(module: nn.Module, packed: Tensor) -> None:
    restore(module, load(as_bytes(packed)))


def load(content: bytes) -> dict[str, Tensor]:
    """Freshly allocated tensors, since how one is aligned can change the rounding of what is computed from it."""
    return {name: tensor.clone() for name, tensor in safetensors.torch.load(content).items()}


def as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def as_bytes(tensor: Tensor) -> bytes:
    return tensor.cpu().numpy().tobytes()
