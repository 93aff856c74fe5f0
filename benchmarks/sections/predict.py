"""predict on many inputs. The target is 3x a plain loop, and to be ahead of ONNX Runtime."""

from sections import peers
from sections.bench import Bench


def measure(bench: Bench) -> None:
    for kind, library, count in (
        ("image", "timm", bench.sized(4, 48, 1000)),
        ("text", "sentence-transformers", bench.sized(40, 1200, 20_000)),
    ):
        data = bench.inputs(kind, count)
        rivals = {library: peers.plain(bench, kind, data), "ONNX Runtime": peers.onnx(bench, kind, data)}
        peers.race(bench, f"{kind}s", bench.model(kind), data, rivals)
