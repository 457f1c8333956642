"""timm's plain ResNets as the equal models of transformers. timm itself needs torchvision, which fits few builds."""

import re
from typing import Any

from safetensors.torch import load_file
from torch import nn

from fldash.models.pretrained.sources import Source

DEPTHS = {
    "resnet18": [2, 2, 2, 2],
    "resnet34": [3, 4, 6, 3],
    "resnet50": [3, 4, 6, 3],
    "resnet101": [3, 4, 23, 3],
    "resnet152": [3, 8, 36, 3],
}
PARTS = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}


def _renamed(name: str) -> str:
    if stem := re.fullmatch(r"(conv|bn)1\.(\w+)", name):
        return f"embedder.embedder.{PARTS[stem[1]]}.{stem[2]}"
    stage, block, part, *rest = name.split(".")
    start = f"encoder.stages.{int(stage[-1]) - 1}.layers.{block}"
    if part == "downsample":
        return f"{start}.shortcut.{PARTS[rest[0]]}.{rest[1]}"
    return f"{start}.layer.{int(part[-1]) - 1}.{PARTS[part[:-1]]}.{rest[0]}"


def load(source: Source) -> nn.Module:
    from transformers import ResNetConfig, ResNetModel

    architecture = source.settings()["architecture"]
    is_basic = architecture in ("resnet18", "resnet34")
    settings: dict[str, Any] = {
        "depths": DEPTHS[architecture],
        "hidden_sizes": [width * (1 if is_basic else 4) for width in (64, 128, 256, 512)],
        "layer_type": "basic" if is_basic else "bottleneck",
    }
    model = ResNetModel(ResNetConfig(**settings))
    weights = load_file(source.folder / "model.safetensors")
    model.load_state_dict({_renamed(name): tensor for name, tensor in weights.items() if not name.startswith("fc.")})
    return model
