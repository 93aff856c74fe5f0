"""Small data sets in the published layouts. Each writer returns the (images, labels) of its two splits."""

import gzip
import io
import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from scipy.io import savemat

TEN = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
FINE = [f"kind_{number:02}" for number in range(100)]
COARSE = [f"family_{number:02}" for number in range(20)]


def splits(shape, classes, seed=0):
    random = np.random.default_rng(seed)
    return [
        (random.integers(0, 256, (count, *shape), np.uint8), random.permutation(count) % classes)
        for count in (2 * classes, classes)
    ]


def assert_holds(dataset, written):
    for split, (images, labels) in zip((dataset.train, dataset.test), written, strict=True):
        np.testing.assert_array_equal(split.images, images, strict=True)
        np.testing.assert_array_equal(split.labels, labels.astype(np.int64), strict=True)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def encoded(pixels, kind="PNG"):
    Image.fromarray(pixels.squeeze()).save(content := io.BytesIO(), kind)
    return content.getvalue()


def plain(path, shade, size=(64, 64), channels=3):
    """An image of one shade, which JPEG keeps."""
    return put(path, encoded(np.full((*size, channels), shade, np.uint8), "PNG" if path.suffix == ".png" else "JPEG"))


def python_dict(entries, order="C"):
    """The bytes that Python 2 wrote for CIFAR's dictionaries."""

    def string(text):
        text = text.encode() if isinstance(text, str) else text
        return (b"U" + bytes([len(text)]) if len(text) < 256 else b"T" + struct.pack("<i", len(text))) + text + b"q\x01"

    def value(item):
        if isinstance(item, np.ndarray):
            return (
                b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01"
                + struct.pack("<cHcH", b"M", len(item), b"M", item.shape[1])
                + b"\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
                + (b"\x88" if order == "F" else b"\x89")
                + string(item.tobytes(order))
                + b"tb"
            )
        if isinstance(item, list):
            return b"]q\x02(" + b"".join(map(value, item)) + b"e"
        return string(item) if isinstance(item, str) else b"K" + bytes([item])

    return b"\x80\x02}q\x00(" + b"".join(string(key) + value(item) for key, item in entries.items()) + b"u."


def cifar_batch(path, images, labels, version):
    rows = np.hstack([images[..., channel].reshape(len(images), -1) for channel in range(3)])
    if version == "binary":
        put(path.with_suffix(".bin"), np.column_stack([*labels.values(), rows]).astype(np.uint8).tobytes())
    else:
        lists = {key: values.tolist() for key, values in labels.items()}
        entries = {"data": rows, **lists, "batch_label": "batch", "filenames": ["a.png"] * len(rows)}
        put(path, python_dict(entries, "F" if version == "python by column" else "C"))


def cifar10(folder, version="binary"):
    (images, labels), test = written = splits((32, 32, 3), 10)
    if version == "parquet":
        return parquet(folder, written, "img", lambda labels: {"label": (labels, TEN)})
    for number, rows in enumerate(np.split(np.arange(len(labels)), 5), 1):
        cifar_batch(folder / f"data_batch_{number}", images[rows], {"labels": labels[rows]}, version)
    cifar_batch(folder / "test_batch", test[0], {"labels": test[1]}, version)
    return written


def cifar100(folder, version="binary"):
    """A class's superclass is its label modulo 20."""
    written = splits((32, 32, 3), 100)
    if version == "parquet":
        return parquet(folder, written, "img", lambda y: {"fine_label": (y, FINE), "coarse_label": (y % 20, COARSE)})
    for name, (images, labels) in zip(("train", "test"), written, strict=True):
        cifar_batch(folder / name, images, {"coarse_labels": labels % 20, "fine_labels": labels}, version)
    if version == "binary":
        put(folder / "fine_label_names.txt", "\n".join(FINE) + "\n\n")
    else:
        put(folder / "meta", python_dict({"fine_label_names": FINE, "coarse_label_names": COARSE}))
    return written


def parquet(folder, written, image_column, label_columns):
    folder.mkdir(parents=True, exist_ok=True)
    for name, (images, labels) in zip(("train", "test"), written, strict=True):
        for shard, rows in enumerate(np.split(np.arange(len(labels)), 2)):
            columns = label_columns(labels[rows])
            features = {key: {"names": names, "_type": "ClassLabel"} for key, (_, names) in columns.items()}
            cells = {key: values for key, (values, _) in columns.items()}
            cells[image_column] = [{"bytes": encoded(image), "path": "a.png"} for image in images[rows]]
            table = pa.table(cells, metadata={"huggingface": json.dumps({"info": {"features": features}})})
            pq.write_table(table, folder / f"{name}-{shard:05}-of-00002.parquet")
    return written


def mnist(folder, zipped=True, seed=0, first_labels=()):
    written = splits((28, 28, 1), 10, seed)
    written[0][1][: len(first_labels)] = first_labels
    for prefix, (images, labels) in zip(("train", "t10k"), written, strict=True):
        for kind, array in (("images", images[..., 0]), ("labels", labels.astype(np.uint8))):
            content = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()
            name = f"{prefix}-{kind}-idx{array.ndim}-ubyte"
            put(folder / (f"{name}.gz" if zipped else name), gzip.compress(content) if zipped else content)
    return written


def svhn(folder):
    written = splits((32, 32, 3), 10, seed=5)
    folder.mkdir(parents=True, exist_ok=True)
    for name, (images, labels) in zip(("train", "test"), written, strict=True):
        tens = np.where(labels == 0, 10, labels).astype(np.uint8)[:, None]
        savemat(folder / f"{name}_32x32.mat", {"X": np.stack(images, axis=-1), "y": tens})
    return written


def notmnist(folder):
    """Eleven images a letter, whose shade is 20 times the label plus their position."""
    for label, letter in enumerate("ABCDEFGHIJ"):
        for position in range(11):
            plain(folder / letter / f"{position:02}.png", 20 * label + position, (28, 28), 1)
