"""Tiny classifiers, saved as their libraries save them."""

import timm
import torch
import transformers
from nets.backbone_checks import jittered
from nets.test_hub import IMAGE, PATCHES, TEXT, TEXT_EXTRAS, save_text
from timm.models._hub import save_for_hf

NAMES = ["owl", "ant", "cat"]


def of_texts(folder, architecture="bert", names=NAMES, **changes):
    save_text(folder, architecture)
    settings = TEXT | TEXT_EXTRAS.get(architecture, {}) | {"id2label": dict(enumerate(names))} | changes
    config = transformers.AutoConfig.for_model(architecture, **settings)
    model = jittered(transformers.AutoModelForSequenceClassification.from_config(config))
    model.save_pretrained(folder)
    return model


def of_images(folder, architecture):
    settings = IMAGE.get(architecture, PATCHES)
    if architecture in ("clip", "siglip"):
        settings = {"vision_config": PATCHES}
    if architecture == "deit":
        settings = settings | {"architectures": ["DeiTForImageClassification"]}
    config = transformers.AutoConfig.for_model(architecture, **settings, id2label=dict(enumerate(NAMES)))
    model = jittered(transformers.AutoModelForImageClassification.from_config(config))
    model.save_pretrained(folder)
    processor = transformers.BitImageProcessor(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
    processor.save_pretrained(folder)
    return lambda images: model(**processor(images, return_tensors="pt")).logits


def of_timm(folder, architecture="test_resnet", names=NAMES, classes=3, **arguments):
    model = jittered(timm.create_model(architecture, num_classes=classes, **arguments))
    model.pretrained_cfg |= {"input_size": (3, 32, 32), "crop_pct": 1.0}
    folder.mkdir(exist_ok=True)
    named = {"label_names": names} if names else {}
    save_for_hf(model, folder, model_config=named, model_args=arguments, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model.pretrained_cfg))
    return lambda images: model(torch.stack([transform(image) for image in images]))
