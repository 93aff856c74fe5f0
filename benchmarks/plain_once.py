"""The least that a user of timm would write to classify one image: python plain_once.py IMAGE."""

import sys

import timm
import torch
from PIL import Image

model = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, num_classes=10, img_size=224).eval()
transform = timm.data.create_transform(input_size=224)
with torch.inference_mode():
    print(int(model(transform(Image.open(sys.argv[1]).convert("RGB"))[None]).argmax()))
