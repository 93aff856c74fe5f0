import pytest
import torch
from torch import nn
from torch.nn import functional as F

from perdure.ops.kernels import PackedLinear, attention, autocast, fast_dtype, linear_gelu, product

CPU = torch.device("cpu")
LACKS = {
    "onednn": lambda patch: patch.setattr(torch.backends.mkldnn, "is_available", lambda: False),
    "operators": lambda patch: patch.setattr(torch.ops, "mkldnn", object()),
    "avx": lambda patch: patch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "DEFAULT"),
    "avx512": lambda patch: patch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2"),
    "bfloat16": lambda patch: patch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False, raising=False),
    "query": lambda patch: patch.delattr(torch.cpu, "_is_avx512_bf16_supported", raising=False),
}


@pytest.fixture(params=["nothing", *LACKS])
def lacking(request, monkeypatch):
    torch.manual_seed(0)
    if request.param in LACKS:
        LACKS[request.param](monkeypatch)
    return request.param


def test_bfloat16_needs_both_the_hardware_and_consent(lacking):
    assert fast_dtype(CPU, "float32") == fast_dtype(torch.device("mps"), "auto") == torch.float32
    if lacking not in ("nothing", "avx512"):
        assert fast_dtype(CPU, "auto") == torch.float32


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("bias", [True, False])
def test_a_packed_layer_is_the_layer(lacking, dtype, bias):
    layer = nn.Linear(12, 7, bias)
    packed, tolerance = PackedLinear(layer, dtype), 1e-5 if dtype == torch.float32 else 3e-2
    for x in (torch.randn(12, 5).T, torch.randn(2, 3, 12), torch.randn(12), torch.randn(0, 12)):
        assert packed(x).dtype == dtype
        torch.testing.assert_close(packed(x).float(), layer(x), atol=tolerance, rtol=tolerance)
        torch.testing.assert_close(linear_gelu(packed, x).float(), F.gelu(layer(x)), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
@pytest.mark.parametrize("rows", [0, 5])
def test_a_product_keeps_its_dtype_and_has_no_gradient(lacking, dtype, rows):
    left, right = torch.randn(rows, 6, dtype=dtype, requires_grad=True), torch.randn(6, 4, dtype=dtype).T
    with autocast(CPU, torch.bfloat16):
        result = product(left, right)
    torch.testing.assert_close(result, left @ right.T)
    assert not result.requires_grad


@pytest.mark.parametrize("tokens", [5, 130])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5), (torch.bfloat16, 3e-2)]
)
def test_attention_is_the_formula(tokens, dtype, tolerance):
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 2, 2, tokens, 4, dtype=dtype)
    expected = (query.double() @ key.double().mT / 2).softmax(-1) @ value.double()
    torch.testing.assert_close(attention(query, key, value), expected.to(dtype), atol=tolerance, rtol=0)
