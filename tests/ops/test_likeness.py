import pytest
import torch
from torch.nn import functional as F

from perdure.ops.likeness import cosines, gram, sketch


def cka(x, y):
    return cosines(gram(x)[None], gram(y))[0]


@pytest.mark.parametrize("seed", range(4))
def test_cka_is_the_linear_formula_and_ignores_rotation_scale_and_shift(seed):
    torch.manual_seed(seed)
    x, y = torch.randn(30, 7), torch.randn(30, 4)
    a, b = x - x.mean(0), y - y.mean(0)
    assert cka(x, y) == pytest.approx(float((b.T @ a).norm() ** 2 / ((a.T @ a).norm() * (b.T @ b).norm())), abs=1e-4)
    assert cka(x, x) == cka(x, 1e12 * (x @ torch.linalg.qr(torch.randn(7, 7)).Q + 2)) == 1


def test_features_or_updates_of_no_length_have_no_cosine():
    assert cka(torch.ones(5, 3), torch.randn(5, 3)) is None
    assert cosines(torch.eye(2), torch.zeros(2)) == [None, None]


@pytest.mark.parametrize("seed", range(6))
def test_sketches_keep_cosines_even_where_every_weight_moves_the_same_way(seed):
    torch.manual_seed(seed)
    shapes = {"a": (300, 500), "b": (16384, 2), "c": (7,), "d": ()}
    first = {name: torch.randn(shape) + seed % 2 for name, shape in shapes.items()}
    second = {name: (seed - 2) / 2 * x + torch.randn_like(x) for name, x in first.items()}
    exact = F.cosine_similarity(*(torch.cat([x.flatten() for x in each.values()]) for each in (first, second)), dim=0)
    assert cosines(sketch(first)[None], sketch(second))[0] == pytest.approx(float(exact), abs=0.03)
    difference = sketch({name: second[name] - x for name, x in first.items()})
    torch.testing.assert_close(sketch(second) - sketch(first), difference, atol=1e-4, rtol=1e-4)
