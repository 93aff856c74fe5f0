import pytest
import torch
from methods.lessons import begin, flat, follow, lesson, weights

from perdure import PerdureError
from perdure.core.state import dump, floats
from perdure.methods import registry
from perdure.methods.finetune import Finetune
from perdure.methods.incremental.bound import RIVALS

OFF = {"across": False, "within": False, "bounded": False}
HOSTS = [name for name, kind in registry.METHODS.items() if issubclass(kind, Finetune) and name not in RIVALS]
START, AVERAGE = "start from the base", "take the average"


def trails(name, tasks=2, **settings):
    method, net = begin(name, **settings)
    return method, net, [follow(method, net, lesson(index)) for index in range(tasks)]


def from_base(trail, key, known=2):
    """Over the backbone and the old rows."""
    now, base = trail[key], trail[START]
    rows = [(now[name] - base[name])[:known].flatten() for name in ("head.weight", "head.bias")]
    return float(torch.cat([flat(now) - flat(base), *rows]).norm())


@pytest.mark.parametrize("host", HOSTS)
def test_with_every_part_off_a_run_equals_its_hosts_bit_for_bit(host):
    quick = {"train.epochs": 2, "backbone": "small-cnn" if "gp" in host else "convnet-slim"}
    off = {f"bound.{part}": False for part in OFF}
    assert dump(trails(host, 3, **quick)[1]) == dump(trails(f"{host}+bound", 3, **quick, **off)[1])


@pytest.mark.parametrize(
    ("settings", "bases"), [({}, [1, 2, 4]), ({"moving": 0.5}, [1, 2, 5]), ({"least_share": 0.75}, [1, 2.5, 6.625])]
)
def test_scalars_give_the_published_bases(settings, bases):
    method, net = begin("finetune+bound", **settings)
    for index, (value, expected) in enumerate(zip((1, 3, 8), bases, strict=True)):
        merge = follow(method, net, lesson(index), until="merge into the base")
        for weight in net.backbone.parameters():
            weight.data.fill_(value)
        merge.action(net, lesson(index))
        assert flat(method.origin()).unique().tolist() == pytest.approx([expected])


def test_a_task_starts_from_the_mean_backbone_and_from_each_row_as_its_own_task_left_it():
    _, _, seen = trails("er+bound", 4)
    ends, start = [trail["merge into the base"] for trail in seen[:3]], seen[3][START]
    torch.testing.assert_close(flat(start), sum(map(flat, ends)) / 3)
    for name in ("head.weight", "head.bias"):
        assert torch.equal(start[name][:6], torch.cat([end[name][-2:] for end in ends]))
        assert not torch.equal(start[name][:2], ends[2][name][:2])


def test_a_returning_class_keeps_what_its_row_learned():
    method, net, (first,) = trails("er+bound", 1)
    follow(method, net, lesson(1, [0, 2] * 4))
    base, live = method.origin()["head.weight"], net.head.weight
    assert torch.equal(base[[0, 2]], live[[0, 2]])
    assert torch.equal(base[1], first["train"]["head.weight"][1])


def test_the_other_choices_of_rows_and_scale():
    method, net, (first, _) = trails("podnet+bound", old_rows="latest", scale="merged")
    base, head = method.origin(), net.head.trained
    assert torch.equal(base["head.trained.weight"], head.weight)
    torch.testing.assert_close(base["head.trained.scale"], (first["train"]["head.trained.scale"] + head.scale) / 2)


@pytest.mark.parametrize(
    ("settings", "used"),
    [({}, [1, 2, 3, 4]), ({"average_every": 2}, [2, 4]), ({"average_from": 0.5}, [3, 4]), ({"average_every": 9}, [4])],
)
def test_the_average_is_the_mean_of_its_checkpoints_and_leaves_training_alone(settings, used):
    trail = trails("er+bound", bounded=False, **settings)[2][1]
    plain = trails("er+bound", bounded=False, within=False)[2][1]
    assert torch.equal(flat(trail["train", 4], ""), flat(plain["train", 4], ""))
    torch.testing.assert_close(flat(trail[AVERAGE], ""), sum(flat(trail["train", k], "") for k in used) / len(used))


def test_the_first_task_is_averaged_only_on_request():
    (trail,) = trails("finetune+bound", 1, average_first_from=0.5)[2]
    torch.testing.assert_close(flat(trail[AVERAGE]), (flat(trail["train", 3]) + flat(trail["train", 4])) / 2)
    assert dump(trails("finetune+bound", 1)[1]) == dump(trails("finetune", 1)[1])


def test_checkpoints_and_their_average_stay_in_the_ball_and_the_base_moves_a_share_of_it():
    method, _, seen = trails("er+bound", 4, **{"bound.radius": 0.02})
    assert [from_base(seen[1], ("train", k)) for k in (1, 2, 3, 4)] == pytest.approx([0.02] * 4, rel=1e-3)
    assert from_base(seen[1], AVERAGE) < 0.02 < seen[1][AVERAGE]["head.weight"][2:].norm()
    for stage in (2, 3):
        assert 0 < (flat(seen[stage][START]) - flat(seen[stage - 1][START])).norm() <= 0.02 / stage
    assert (method.inside.bound.checks, method.inside.bound.acted) == (4, 4)


def test_a_longer_period_still_checks_the_last_epoch_and_a_relative_radius_follows_the_norm():
    method, _, (_, trail) = trails("finetune+bound", bound_every=3, relative_radius=1e-4)
    radius = 1e-4 * float(flat(trail[START], "").norm())
    assert [from_base(trail, ("train", k)) < 1.01 * radius for k in (1, 2, 3, 4)] == [False, False, True, True]
    assert (method.inside.bound.radius, method.inside.bound.checks) == (pytest.approx(radius), 2)


def test_zeroed_momentum_changes_only_what_follows_the_first_pull():
    kept, zeroed = (trails("er+bound", relative_radius=1e-3, keep_momentum=each)[2][1] for each in (True, False))
    assert [torch.equal(flat(kept["train", k]), flat(zeroed["train", k])) for k in (1, 2)] == [True, False]


def test_the_radius_is_a_share_of_what_unbounded_training_reached_until_the_effort_changes():
    method, net, (_, trail) = trails("er+bound", reach=0.25)
    free = trails("er+bound", bounded=False)[2][1]
    radius = 0.25 * max(from_base(free, ("train", k)) for k in (1, 2))
    assert method.inside.bound.radius == pytest.approx(radius)
    assert from_base(trail, AVERAGE) <= radius
    follow(method, net, lesson(2))
    assert (method.inside.bound.radius, method.inside.bound.checks) == (pytest.approx(radius), 4)
    follow(method, net, lesson(3, [6, 7] * 24))
    assert method.inside.bound.radius > 2 * radius


def test_a_stage_that_a_plateau_ends_early_is_still_bounded():
    settings = {"train.schedule": "plateau", "train.epochs": 400, "patience": 1, "plateaus": 1, "train.lr": 0.5}
    method, _, (_, trail) = trails("finetune+bound", **settings)
    assert ("train", 200) not in trail
    assert from_base(trail, AVERAGE) == pytest.approx(method.inside.bound.radius, rel=1e-3)


@pytest.mark.parametrize(("teacher", "source"), [("previous", 0), ("base", 1)])
def test_the_teacher_is_the_previous_model_or_the_base_and_nothing_shares_storage(teacher, source):
    method, net, _ = trails("lwf+bound", teacher=teacher)
    sources = flat(weights(net)), flat(method.origin())
    follow(method, net, lesson(2), until=AVERAGE)
    twin, wrapper = method.teacher.twin(net), method.wrappers["bound"]
    assert torch.equal(flat(weights(twin)), sources[source])
    tensors = [x for each in (net, twin, wrapper.base, wrapper.average) for x in floats(each).values()]
    assert len({x.data_ptr() for x in tensors}) == len(tensors)


@pytest.mark.parametrize(
    ("settings", "batches"),
    [({}, 2), ({"statistics_batches": 1}, 1), ({"statistics_balanced": True}, 2), ({"statistics": "untouched"}, 0)],
)
def test_the_statistics_pass_covers_the_new_examples_and_the_exemplars(settings, batches):
    method, net, _ = trails("icarl+bound", 1, **settings)
    follow(method, net, lesson(1))
    assert net.backbone.layers[0][1].num_batches_tracked == 4 + 4 * 2 + batches


def test_rows_for_pairs_of_classes_are_averaged_and_never_enter_the_base():
    method, _, (_, trail) = trails("il2a+bound", bounded=False)
    name = "head.trained.spare.weight"
    torch.testing.assert_close(trail[AVERAGE][name], sum(trail["train", k][name] for k in (1, 2, 3, 4)) / 4)
    assert (len(trail[AVERAGE][name]), name in method.origin()) == (1, False)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"method": "ridge+bound"}, "bound cannot wrap ridge"),
        ({"method": "connector+bound"}, "bound and connector each decide"),
        ({"method": "gpm+became+bound"}, "Choose one"),
        ({"method": "er+bound", "bound.radius": 1, "relative_radius": 1}, "bound.radius or bound.relative_radius"),
        ({"method": "podnet", "fill": "stream"}, "podnet needs exemplars of every class"),
    ],
)
def test_impossible_pairings_are_refused(values, message):
    with pytest.raises(PerdureError, match=message):
        registry.resolve(values)
