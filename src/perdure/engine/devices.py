"""Where to compute."""

import torch

from perdure.errors import PerdureError


def pick(device: str | torch.device | None) -> torch.device:
    """The named device, or the best one."""
    name = None if device is None else str(device)
    gpus = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name in (None, "auto"):
        return torch.device("cuda" if gpus else "cpu")
    usable = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    if name not in usable:
        raise PerdureError(f"The device {name!r} cannot be used. This machine offers {', '.join(usable)}.")
    return torch.device(name)
