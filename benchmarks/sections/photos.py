"""predict on 12-megapixel JPEGs. The target is 4x a plain loop."""

from generated import PHOTO

from sections import peers
from sections.bench import Bench


def measure(bench: Bench) -> None:
    data = bench.inputs("image", count := bench.sized(2, 24, 200), size=PHOTO)
    megabytes = sum(file.stat().st_size for file in data.glob("*/*")) / count / 1e6
    rivals = {"timm": peers.plain(bench, "image", data)}
    peers.race(bench, f"photos of {megabytes:.1f} MB", bench.model("image"), data, rivals)
