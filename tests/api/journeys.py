"""Small data, and ways to run the verbs, for the tests that use perdure as its users do."""

import csv
import hashlib
import io
import json
import sys
import zlib
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

import numpy as np
from PIL import Image

import perdure
from perdure.methods.registry import METHODS, WRAPPERS, find
from perdure.store.store import Store

RECIPES = [*METHODS, *(f"er+{name}" for name in WRAPPERS), "gpm+became", "finetune+became"]
LEARNABLE = [name for name in RECIPES if not find(name).needs_old_data]


def vectors(names, each=30, seed=0):
    """Well separated clusters. A name has the same centre in every batch."""
    labels = [name for name in names for _ in range(each)]
    return np.concatenate([_near(name, (each, 24), seed) for name in names]).astype(np.float32), labels


def _near(name, shape, seed):
    key = zlib.crc32(name.encode())
    noise = np.random.default_rng([key, seed + 1]).normal(size=shape)
    return np.random.default_rng(key).normal(size=shape[1:]) + 0.2 * noise


def texts(names, each=30, seed=0):
    def text(name, index):
        return " ".join([*(f"w{zlib.crc32(f'{name}{word}'.encode()):x}" for word in range(4)), f"n{seed}x{index}"])

    return [text(name, index) for name in names for index in range(each)], [n for n in names for _ in range(each)]


def table(path, names, each=30, seed=0, shuffled=False):
    inputs, labels = texts(names, each, seed)
    if shuffled:
        labels = np.random.default_rng(0).permutation(labels)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *zip(inputs, labels, strict=True)])
    return path


def pictures(name, each, seed=0):
    coarse = (128 + 50 * _near(name, (each, 4, 4, 3), seed)).clip(0, 255).astype(np.uint8)
    return [Image.fromarray(pixels).resize((32, 32), Image.Resampling.BILINEAR) for pixels in coarse]


def folder(path, names, each=12, seed=0):
    for name in names:
        (path / name).mkdir(parents=True)
        for index, picture in enumerate(pictures(name, each, seed)):
            picture.save(path / name / f"{index:02}.png")
    return path


def teach(model, names, *, each=30, seed=0, **options):
    """Learn clusters, and create a model of the recipe lda if there is none."""
    if not model.exists():
        options = {"new": True, "recipe": "lda"} | options
    return perdure.learn(model, *vectors(names, each, seed), **options)


def creation(method):
    """Options that create a quick model of vectors with any method."""
    small = {"ridge.features": 64} if "[ridge]" in perdure.describe(method) else {}
    return {"new": True, "recipe": method, "backbone": "small-mlp", "settings": small}


def snapshot(path):
    """Every name below a folder, with a hash of each file."""
    return {
        str(each.relative_to(path)): each.is_file() and hashlib.sha256(each.read_bytes()).hexdigest()
        for each in path.rglob("*")
    }


def state(model):
    """The bytes of all that the current version is made of, and its counters."""
    store = Store(model)
    version = store.version()
    parts = {part: store.read(name) for part, name in version.files if isinstance(name, str)}
    return parts | {"inputs": version.files.probe_inputs, "classes": version.classes, "examples": version.examples}


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


def run(*words):
    """The command line, in this process."""
    from perdure.cli import main

    out, err, status = io.StringIO(), io.StringIO(), 0
    with mock.patch.object(sys, "argv", ["perdure", *map(str, words)]), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            status = stop.code or 0
    return Ran(status, out.getvalue(), err.getvalue())


TEXTS = ("--new", "--recipe", "lda", "--backbone", "ngrams")
IMAGES = ("--new", "--recipe", "lda", "--backbone", "small-cnn")
