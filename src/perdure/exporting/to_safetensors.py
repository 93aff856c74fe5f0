"""The weights that serve, with the settings that describe them, and a model card."""

import json
import re
from collections.abc import Sequence
from typing import Any

import safetensors.torch

from perdure.core.net import Net
from perdure.reports.story import Release
from perdure.store.records import Version


def weights(version: Version, release: Release, net: Net) -> bytes:
    """What marks an input unknown is left out, since it holds class means."""
    wanted = {name: x for name, x in net.state_dict().items() if name.startswith(("backbone.", "head.", "temperature"))}
    described: dict[str, Any] = {
        "classes": version.classes,
        "settings": version.recipe | {"backbone": release.backbone},
        "backbone": version.backbone,
        "libraries": version.libraries,
    }
    metadata = {key: json.dumps(value, ensure_ascii=False) for key, value in described.items()}
    return safetensors.torch.save({name: x.contiguous().clone() for name, x in wanted.items()}, metadata)


def card(version: Version, lineage: Sequence[Release], kind: str) -> str:
    release, trained = lineage[-1], [each for each in lineage if not each.decision.edited][-1]
    measured = release.decision.verdict.per_class
    rows = [
        f"| {_text(name)} | {count:,} | {f'{x.accuracy:.0%} of {x.n}' if (x := measured.get(name)) else 'unmeasured'} |"
        for name, count in zip(version.classes, version.examples, strict=True)
    ]
    lines = [
        f"# A classifier of {kind}s",
        "",
        f"Version {version.number} of a model taught batch by batch with perdure {version.libraries['perdure']}.",
        f"Its recipe is {_text(release.method)}, on the backbone {_text(release.backbone)}, whose licence applies.",
        "",
        f"Held-out accuracy: {release.overall or 'unmeasured'}. Those examples came from the batches that it learned,",
        "so accuracy in use can be lower. It answers any input with one of its classes.",
        *(["The gate refused these weights, and they were forced."] if trained.forced else []),
        "",
        "The weights' file has the class names, the settings and the backbone's shape in its metadata, as JSON.",
        "",
        "| Class, in output order | Examples learned | Held-out accuracy |",
        "|---|---|---|",
        *rows,
    ]
    return "\n".join(lines) + "\n"


def _text(name: str) -> str:
    """Markdown takes any ASCII punctuation literally after a backslash."""
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(name.split()))
