import pytest
import torch

from perdure.ops.ball import distance, pull


def pulled(point, centre, radius):
    weights, middle = ([torch.tensor([float(x)]) for x in each] for each in (point, centre))
    return pull(weights, middle, radius), torch.cat(weights).tolist()


def test_separate_tensors_share_one_ball():
    assert pulled((4, 5), (1, 1), 2.5) == (True, [2.5, 3])
    assert pulled((4, 5), (1, 1), 5) == (False, [4, 5])
    assert pulled((4, 5), (0.1, 1), 0) == (True, [torch.tensor(0.1).item(), 1])
    assert pulled((1, 1), (1, 1), 0) == (False, [1, 1])


@pytest.mark.parametrize("seed", range(5))
def test_a_pull_keeps_the_direction_and_a_second_changes_nothing(seed):
    torch.manual_seed(seed)
    centre = [torch.randn(shape) for shape in ((3, 4), (5,), ())]
    steps = [torch.randn_like(x) for x in centre]
    weights, length = [x + step for x, step in zip(centre, steps, strict=True)], sum(x.square().sum() for x in steps)
    for _ in range(2):
        pull(weights, centre, 0.7)
        assert distance(weights, centre) == pytest.approx(0.7, rel=1e-5)
        torch.testing.assert_close(weights, [x + 0.7 * s / length**0.5 for x, s in zip(centre, steps, strict=True)])
