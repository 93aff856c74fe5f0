import pytest
import torch

from perdure.core.state import pack, unpack
from perdure.parts.generators import Generators, GeneratorSpec


def fitted(points, labels=None, **settings):
    torch.manual_seed(0)
    generators = Generators(GeneratorSpec(**settings))
    generators.fit(points, torch.zeros(len(points), dtype=torch.long) if labels is None else labels, 0, ["a", "b"])
    return generators


def draw(generators, *counts, **options):
    return generators.draw(torch.tensor(counts), **options)


@pytest.fixture
def points():
    torch.manual_seed(1)
    return torch.randn(500, 12) @ torch.randn(12, 12) + 3


def test_a_full_gaussian_has_the_class_s_mean_and_covariance(points):
    drawn = draw(fitted(points, components=None), 50_000)
    torch.testing.assert_close(drawn.mean(0), points.mean(0), atol=0.07, rtol=0)
    torch.testing.assert_close(drawn.T.cov(), points.T.cov(), atol=0.35, rtol=0)


def test_a_few_components_keep_each_feature_s_variance_and_pixels_keep_their_range(points):
    torch.testing.assert_close(draw(fitted(points, components=2), 50_000).var(0), points.var(0), atol=0, rtol=0.03)
    drawn = draw(fitted(points.clamp(0, 1), pixels=True), 1000)
    assert (drawn.min(), drawn.max()) == (0, 1)


def test_a_class_that_comes_back_is_drawn_from_each_batch_by_its_count():
    generators = fitted(torch.ones(30, 2))
    generators.fit(torch.full((20, 2), 5.0), torch.tensor([0, 1]).repeat(10), 1, ["a", "b"])
    drawn = draw(generators, 4000, 10, mean_scales=torch.tensor([1.0, 2.0]))[:, 0].round()
    assert generators.counts().tolist() == [40, 10]
    assert (drawn[:4000] == 1).float().mean() == pytest.approx(0.75, abs=0.03)
    assert set(drawn[:4000].tolist()) == {1, 10} and set(drawn[4000:].tolist()) == {10}


@pytest.mark.parametrize("settings", [{"modes": 2}, {"kind": "gan", "steps": 500}])
def test_modes_and_a_gan_leave_the_gap_that_one_gaussian_fills_and_survive_the_store(settings):
    torch.manual_seed(0)
    points = torch.tensor([[-1.0], [1.0]]).repeat(200, 1) + 0.1 * torch.randn(400, 1)
    reopened = Generators(GeneratorSpec())
    unpack(reopened, pack(fitted(points, **settings)))
    in_gap = [(draw(each, 2000).abs() < 0.5).float().mean() for each in (reopened, fitted(points))]
    assert in_gap[0] < 0.75 * in_gap[1]


def test_a_class_too_small_for_a_gan_gets_a_gaussian_and_a_note(points, caplog):
    generators = fitted(points[:4], torch.tensor([0, 1, 1, 1]), kind="gan", modes=4)
    assert "a Gaussian stands in: 'a', 'b'" in caplog.text
    torch.testing.assert_close(draw(generators, 5, 0), points[:1].expand(5, -1), atol=0.3, rtol=0)
