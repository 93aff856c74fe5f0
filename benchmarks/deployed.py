"""Classifiers like those that users have deployed, trained here with transformers and timm alone."""

import io
from pathlib import Path

import timm
import torch
from common import Example
from PIL import Image
from timm.models._hub import save_for_hf
from torch.nn import functional as F
from transformers import AutoModelForSequenceClassification, AutoTokenizer

TEXT, IMAGE = "sentence-transformers/all-MiniLM-L6-v2", "resnet18.a1_in1k"
EPOCHS, BATCH, SIDE = 2, 32, 64


def of_texts(taught: list[Example], folder: Path) -> None:
    """MiniLM with its upper three layers tuned."""
    torch.manual_seed(0)
    names = sorted({label for _, label in taught})
    model = AutoModelForSequenceClassification.from_pretrained(TEXT, id2label=dict(enumerate(names))).train()
    tokenizer = AutoTokenizer.from_pretrained(TEXT)
    model.base_model.embeddings.requires_grad_(False)
    model.base_model.encoder.layer[:3].requires_grad_(False)
    groups = [{"params": model.base_model.parameters()}, {"params": model.classifier.parameters(), "lr": 1e-2}]
    optimiser = torch.optim.AdamW(groups, 3e-4, fused=True)
    # Batches of like lengths waste little on padding.
    batches = torch.tensor([len(text) for text, _ in taught]).argsort().split(BATCH)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, EPOCHS * len(batches))
    for place in torch.cat([torch.randperm(len(batches)) for _ in range(EPOCHS)]):
        texts, labels = zip(*(taught[row] for row in batches[place]), strict=True)
        inputs = tokenizer(list(texts), padding=True, return_tensors="pt")
        model(**inputs, labels=torch.tensor([names.index(label) for label in labels])).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def of_images(taught: list[Example], folder: Path) -> None:
    """ResNet-18 on small images, with a new head and nothing else trained."""
    torch.manual_seed(0)
    names = sorted({label for _, label in taught})
    model = timm.create_model(IMAGE, pretrained=True, num_classes=len(names)).eval()
    model.pretrained_cfg |= {"input_size": (3, SIDE, SIDE), "crop_pct": 1.0}
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model.pretrained_cfg))
    images = torch.stack([transform(Image.open(io.BytesIO(content)).convert("RGB")) for content, _ in taught])
    with torch.no_grad():
        features = torch.cat([model.forward_head(model.forward_features(x), pre_logits=True) for x in images.split(64)])
    labels = torch.tensor([names.index(label) for _, label in taught])
    optimiser = torch.optim.AdamW(model.fc.parameters(), 2e-3)
    for _ in range(20):
        for rows in torch.randperm(len(labels)).split(2 * BATCH):
            F.cross_entropy(model.fc(features[rows]), labels[rows]).backward()
            optimiser.step()
            optimiser.zero_grad()
    folder.mkdir(parents=True)
    save_for_hf(model, folder, model_config={"label_names": names}, safe_serialization=True)
