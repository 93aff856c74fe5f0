"""The fastest matrix products that a device has, behind the interface of a linear layer."""

from functools import cached_property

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
        native = device.type == "cpu" and _cpu_has_bfloat16()
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    """Compute in `dtype` while weights stay float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


def _has_onednn() -> bool:
    # These operators are private to torch, so a build or a release may lack them.
    operators = ("_linear_pointwise", "_reorder_linear_weight", "_is_mkldnn_bf16_supported")
    return (
        torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and all(hasattr(torch.ops.mkldnn, name) for name in operators)
    )


def _cpu_has_bfloat16() -> bool:
    """The instructions alone are not enough: torch reaches them through oneDNN."""
    instructions = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()
    return instructions and _has_onednn() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _onednn(tensor: Tensor) -> bool:
    # torch sends float32 products to MKL, which leaves AVX-512 idle on AMD processors. oneDNN uses it.
    if tensor.device.type != "cpu" or not tensor.numel():
        return False
    return _has_onednn() if tensor.dtype == torch.float32 else tensor.dtype == torch.bfloat16 and _cpu_has_bfloat16()


def product(left: Tensor, right: Tensor) -> Tensor:
    """left @ right.T for (n, k) and (m, k), in their own dtype and without a gradient."""
    left, right = left.detach(), right.detach()
    if left.dtype == right.dtype and _onednn(left) and _onednn(right):
        return torch.ops.mkldnn._linear_pointwise(left.contiguous(), right.contiguous(), None, "none", [], "")
    with torch.autocast(left.device.type, enabled=False):
        return left @ right.T


class PackedLinear(nn.Module):
    """A snapshot of a linear layer for inference: cast once, and laid out as the kernel wants it."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        # Some libraries read a layer's weight and bias instead of calling it.
        self.weight, self.bias = layer.weight, layer.bias
        self.in_features, self.out_features = layer.in_features, layer.out_features
        self.dtype = dtype
        # With AVX2 alone, MKL's products are a tenth faster than oneDNN's, and torch's GELU takes a third of the time.
        wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
        self.onednn = wide and _onednn(layer.weight.detach().flatten()[:1].to(dtype))
        self.offset = None if layer.bias is None else layer.bias.detach().to(dtype)

    @cached_property
    def packed(self) -> Tensor:
        """Made on first use, since a pass may skip the layer: behind a cached prefix, or in CLIP's text tower."""
        weight = self.weight.detach().to(self.dtype).contiguous()
        if self.onednn:
            return torch.ops.mkldnn._reorder_linear_weight(weight, 1024)
        # MKL's rounding can depend on how its operands are aligned, which only a fresh tensor settles.
        return weight.clone() if weight.is_cpu else weight

    def forward(self, x: Tensor, gelu: bool = False) -> Tensor:
        if not isinstance(self.weight, nn.Parameter):  # torch.func has put other weights in its place
            y = F.linear(x, self.weight, self.bias)
            return F.gelu(y) if gelu else y
        x = x.to(self.dtype)
        if self.onednn:
            activation: tuple[str, list[float], str] = ("gelu", [], "none") if gelu else ("none", [], "")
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
        # On a CPU the fused kernel gains nothing from bfloat16. Plain products do, once they are large enough,
        # but their memory grows with the square of the length.
        if query.dtype == torch.bfloat16 and 128 <= query.shape[2] <= 2048:
            return ((query * query.shape[-1] ** -0.5) @ key.mT).softmax(-1) @ value
        wide = torch.promote_types(query.dtype, torch.float32)
        return F.scaled_dot_product_attention(query.to(wide), key.to(wide), value.to(wide)).to(query.dtype)
