"""The fastest matrix products that a device has, behind the interface of a linear layer."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from perdure.settings.spec import Precision


def fast_dtype(device: torch.device, precision: Precision) -> torch.dtype:
    """bfloat16 where the hardware has it. Emulated, it is far slower than float32."""
    if precision == "float32":
        return torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Compute in `dtype` while weights stay float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


def _onednn(tensor: Tensor) -> bool:
    # torch sends float32 products to MKL, which leaves AVX-512 idle on AMD processors. oneDNN uses it.
    return (
        tensor.device.type == "cpu"
        and tensor.dtype != torch.float64
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    )


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right.T for (n, k) and (m, k), without a gradient."""
    if _onednn(left) and left.numel() and right.numel():
        return torch.ops.mkldnn._linear_pointwise(left.contiguous(), right.contiguous(), None, "none", [], "")
    return left @ right.T


class PackedLinear(nn.Module):
    """A snapshot of a linear layer for inference: cast once, and laid out as the kernel wants it."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        # Some libraries read a layer's weight and bias instead of calling it.
        self.weight, self.bias = layer.weight, layer.bias
        self.dtype = dtype
        self.onednn = _onednn(layer.weight)
        weight = layer.weight.detach().to(dtype)
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight, 1024) if self.onednn else weight
        self.offset = None if layer.bias is None else layer.bias.detach().to(dtype)

    def forward(self, x: Tensor, gelu: bool = False) -> Tensor:
        x = x.to(self.dtype)
        if self.onednn:
            activation = ("gelu", [], "none") if gelu else ("none", [], "")
            return torch.ops.mkldnn._linear_pointwise(x.contiguous(), self.packed, self.offset, *activation)
        y = F.linear(x, self.packed, self.offset)
        return F.gelu(y) if gelu else y


def linear_gelu(layer: nn.Module, x: Tensor) -> Tensor:
    """gelu(layer(x)), in one kernel when the layer is packed."""
    return layer(x, gelu=True) if isinstance(layer, PackedLinear) else F.gelu(layer(x))


def attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Unmasked attention over (batch, heads, tokens, width)."""
    if query.device.type != "cpu":
        return F.scaled_dot_product_attention(query, key, value)
    with torch.autocast("cpu", enabled=False):
        # On a CPU the fused kernel gains nothing from bfloat16. Plain products do, once they are large enough.
        if query.dtype == torch.bfloat16 and query.shape[2] >= 128:
            return ((query * query.shape[-1] ** -0.5) @ key.mT).softmax(-1) @ value
        return F.scaled_dot_product_attention(query.float(), key.float(), value.float()).to(query.dtype)
