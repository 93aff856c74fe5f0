"""A float32 export under ONNX Runtime: python plain_onnx.py MODEL.onnx DATA. It prints as plain.py does.

The images must be of one size. Texts are sorted by length, as sentence-transformers sorts them.
"""

import csv
import sys
import time
from itertools import batched
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image
from tokenizers import Tokenizer

model, data, start = Path(sys.argv[1]), Path(sys.argv[2]), time.perf_counter()
session, answers = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]), {}
if data.is_dir():
    inputs = sorted(data.glob("*/*"))
    batches = batched(range(len(inputs)), 8, strict=False)

    def feed(rows: tuple[int, ...]) -> dict[str, np.ndarray]:
        return {"images": np.stack([Image.open(inputs[row]).convert("RGB") for row in rows])}
else:
    with data.open(newline="", encoding="utf-8") as file:
        inputs = [row["text"] for row in csv.DictReader(file)]
    batches = batched(sorted(range(len(inputs)), key=lambda row: len(inputs[row])), 32, strict=False)
    tokenizer = Tokenizer.from_file(str(model.with_suffix(".tokenizer.json")))

    def feed(rows: tuple[int, ...]) -> dict[str, np.ndarray]:
        encoded = tokenizer.encode_batch([inputs[row] for row in rows])
        ids, mask = np.array([(each.ids, each.attention_mask) for each in encoded]).transpose(1, 0, 2)
        return {"input_ids": ids, "attention_mask": mask}


for rows in batches:
    answers |= zip(rows, session.run(None, feed(rows))[0].argmax(1), strict=True)
print(*(answers[row] for row in range(len(inputs))), time.perf_counter() - start, sep="\n")
