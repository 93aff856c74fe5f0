"""The peer: the float32 script that a user of timm or sentence-transformers would write. It imports nothing of ours.

python plain.py learn|predict DATA HEAD [FEATURES] encodes class folders or a CSV file, then fits or applies a ridge
head on 4,096 random features. It has no validation, calibration, gate or store. Its last line is the seconds taken
after the imports.
"""

import csv
import sys
import time
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

verb, data, head = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
if data.is_dir():
    import timm
    from PIL import Image

    start = time.perf_counter()
    model = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, num_classes=0, img_size=224).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config({"input_size": (3, 224, 224)}, model=model))
    files = sorted(data.glob("*/*"))
    labels = [file.parent.name for file in files]

    def encode(group: list[Path]) -> torch.Tensor:
        """The same features as perdure's: the class token, and the mean patch token before the last block."""
        images = torch.stack([transform(Image.open(file).convert("RGB")) for file in group])
        tokens, (patches,) = model.forward_intermediates(images, indices=[-2], norm=True, output_fmt="NLC")
        return torch.cat([tokens[:, 0], patches.mean(1)], dim=1)

    with torch.inference_mode():
        features = torch.cat([encode(files[at : at + 32]) for at in range(0, len(files), 32)])
else:
    from sentence_transformers import SentenceTransformer

    start = time.perf_counter()
    with data.open(newline="", encoding="utf-8") as file:
        texts, labels = zip(*list(csv.reader(file))[1:], strict=True)
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    features = model.encode(list(texts), convert_to_tensor=True)

torch.manual_seed(0)
hidden = (torch.nn.functional.normalize(features) @ torch.randn(features.shape[1], 4096)).relu()
if verb == "learn":
    names = sorted(set(labels))
    gram = hidden.T @ hidden
    gram.diagonal().add_(0.02 * gram.diagonal().mean())
    targets = hidden.T @ torch.eye(len(names))[[names.index(label) for label in labels]]
    save_file({"weight": torch.cholesky_solve(targets, torch.linalg.cholesky(gram)).contiguous()}, head)
else:
    print(*(hidden @ load_file(head)["weight"]).argmax(1).tolist(), sep="\n")
print(time.perf_counter() - start)
if len(sys.argv) > 4:
    save_file({"features": features.clone()}, sys.argv[4], {"labels": "\n".join(labels)})
