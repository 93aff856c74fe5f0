"""A module's state as named tensors, and back. Nothing is ever pickled."""

import hashlib
from collections.abc import Iterable, Mapping

import safetensors.torch
import torch
from torch import Tensor, nn

from perdure.errors import PerdureError, listing


class Shelf(nn.Module):
    """Tensors by name, which come and go. They are saved, restored and moved between devices as buffers are."""

    _place: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_place", torch.empty(0), persistent=False)

    def put(self, tensors: Mapping[str, Tensor]) -> None:
        """Keep copies."""
        for name, tensor in tensors.items():
            copy = tensor.detach().to(self._place.device, copy=True, memory_format=torch.contiguous_format)
            self.register_buffer(_key(name), copy)

    def tensors(self) -> dict[str, Tensor]:
        """Sorted by name, so that the order is the same once they have been stored."""
        keys = sorted(self._buffers.keys() - {"_place"})
        return {key[1:].replace("/", "."): self.get_buffer(key) for key in keys}

    def clear(self) -> None:
        for name in self.tensors():
            delattr(self, _key(name))

    def __getitem__(self, name: str) -> Tensor:
        return self.get_buffer(_key(name))

    def __contains__(self, name: str) -> bool:
        return _key(name) in self._buffers

    def __len__(self) -> int:
        return len(self._buffers) - 1


def _key(name: str) -> str:
    """A buffer's name may hold no dot, and may not be an attribute's."""
    return "/" + name.replace(".", "/")


def floats(module: nn.Module) -> dict[str, Tensor]:
    """The weights and the running statistics themselves, without the counters."""
    return {name: tensor for name, tensor in module.state_dict().items() if tensor.is_floating_point()}


def assign(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Copy values into some of a module's tensors, which stay the same objects."""
    slots = module.state_dict()
    for name, tensor in tensors.items():
        slots[name].copy_(tensor)


def dump(module: nn.Module, **more: Tensor) -> bytes:
    return dump_tensors(module.state_dict() | more)


def dump_tensors(state: Mapping[str, Tensor]) -> bytes:
    """Equal states give equal bytes, which is how versions come to share a file."""
    tensors: dict[str, Tensor] = {}
    seen: set[int] = set()
    for name, tensor in state.items():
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
    for path, shelf in module.named_modules():
        if isinstance(shelf, Shelf):
            shelf.clear()
            for name in tensors:
                if (parts := name.rpartition("."))[0] == path:
                    shelf.register_buffer(parts[2], shelf._place.new_empty(0))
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


def digest(weights: Iterable[Tensor]) -> str:
    found = hashlib.sha256()
    for weight in weights:
        found.update(weight.detach().cpu().contiguous().numpy())
    return found.hexdigest()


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
