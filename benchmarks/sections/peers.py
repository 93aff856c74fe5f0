"""predict beside a script that does the same job without perdure."""

import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

from common import OFFLINE, PERDURE, PLAIN
from usage import Usage, usage

import perdure
from perdure.data.read import read_labelled
from sections.bench import Bench, Kind
from sections.calls import Call


def plain(bench: Bench, kind: Kind, data: Path) -> tuple[object, ...]:
    """The command of the float32 loop, with a head that has learned what the shared model has."""
    if not (head := bench.folder / f"{kind}-head").exists():
        usage(*PLAIN, "learn", bench.training(kind), head)
    return *OFFLINE, *PLAIN, "predict", data, head


def onnx(bench: Bench, kind: Kind, data: Path) -> tuple[object, ...]:
    perdure.export(bench.model(kind), file := bench.fresh("model.onnx"))
    return sys.executable, Path(__file__).parents[1] / "plain_onnx.py", file, data


def race(bench: Bench, what: str, model: Path, data: Path, peers: dict[str, Sequence[object]]) -> None:
    """Each side as a whole process, and after its imports. Each loads its weights inside the timing."""
    truth = [int(record.label) for record in read_labelled(data, split="test").records()]
    command, python, theirs = [], [], {name: [] for name in peers}
    for _ in range(bench.sized(1, 1, 3)):
        command.append(usage(*PERDURE, "predict", model, data))
        python.append(Call("predict", model, data).by_python())
        for name, words in peers.items():
            theirs[name].append(usage(*words))

    def line(name: str, whole: Usage, inside: float, answers: Sequence[str]) -> str:
        accuracy = statistics.mean(int(answer) == label for answer, label in zip(answers, truth, strict=True))
        return f"  {name:<22} {accuracy:.1%} right; command {whole}; after imports {inside:.2f} s"

    ours, inside = statistics.median_low(command), statistics.median_low(python).seconds
    print(f"{len(truth):,} {what}")
    print(line("perdure", ours, inside, [row.split("\t")[1] for row in ours.output.splitlines()]))
    for name, rounds in theirs.items():
        peer = statistics.median_low(rounds)
        *answers, seconds = peer.output.split()
        ratios = f"perdure is {peer.seconds / ours.seconds:.2f}x and {float(seconds) / inside:.2f}x as fast"
        print(f"{line(name, peer, float(seconds), answers)}; {ratios}")
