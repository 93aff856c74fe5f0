import torch

from perdure.ops.centres import clusters, k_centres


def test_k_centres_starts_at_the_first_and_takes_the_farthest_without_repeats():
    assert k_centres(torch.tensor([[0.0], [1], [10], [4], [9]]), 3).tolist() == [0, 2, 3]
    assert sorted(k_centres(torch.ones(3, 2), 9).tolist()) == [0, 1, 2]


def test_clusters_hold_every_point_once_and_none_is_empty():
    torch.manual_seed(0)
    points = torch.cat([torch.randn(30, 2), torch.randn(30, 2) + 20])
    assert sorted(round(float(group.mean()) / 20) for group in clusters(points, 2)) == [0, 1]
    assert [len(group) for group in clusters(points, 2)] == [30, 30]
    assert [len(group) for group in clusters(torch.ones(9, 2), 4)] == [9]
