"""Pretrained models, each wrapped to take one tensor and give one, as an app would call it.

Every wrapper has `blocks`, its repeated layers, so that a fault can be put into any of them.
"""

import re
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

from samples.common import photo

SIDE = 224  # of a picture, in pixels
_TIMM_NAMES = (  # to those of transformers' ResNet, which spares installing timm
    (r"^conv1", "embedder.embedder.convolution"),
    (r"^bn1", "embedder.embedder.normalization"),
    (r"^layer(\d)", lambda found: f"encoder.stages.{int(found[1]) - 1}.layers"),
    (r"\.conv(\d)", lambda found: f".layer.{int(found[1]) - 1}.convolution"),
    (r"\.bn(\d)", lambda found: f".layer.{int(found[1]) - 1}.normalization"),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
)


def _load(kind: Any, name: str, **options: Any) -> Any:
    return kind.from_pretrained(name, attn_implementation="eager", **options).eval()


class Classifier(nn.Module):
    """ResNet-50, giving 1,000 logits."""

    def __init__(self) -> None:
        super().__init__()
        model = _load(transformers.AutoModelForImageClassification, "microsoft/resnet-50")
        stem = model.resnet.embedder
        self.stem = nn.Sequential(stem.embedder, stem.pooler)
        stages = model.resnet.encoder.stages
        self.blocks = nn.Sequential(*(block for stage in stages for block in stage.layers))
        self.head = nn.Sequential(model.resnet.pooler, model.classifier)

    def forward(self, picture: torch.Tensor) -> Any:
        return self.head(self.blocks(self.stem(picture)))


class Detector(nn.Module):
    """DETR, giving 100 rows: a box's centre and size in pixels, then 91 probabilities."""

    def __init__(self) -> None:
        super().__init__()
        name, prefix = "facebook/detr-resnet-50", "model.backbone.conv_encoder.model."
        config = transformers.AutoConfig.from_pretrained(name)
        config.backbone_config = transformers.ResNetConfig(out_features=["stage4"])
        self.model = _load(transformers.DetrForObjectDetection, name, config=config)
        weights = {}
        for key, value in load_file(hf_hub_download(name, "model.safetensors")).items():
            if key.startswith(prefix) and not key.endswith("num_batches_tracked"):
                own = key.removeprefix(prefix)
                for pattern, replacement in _TIMM_NAMES:
                    own = re.sub(pattern, replacement, own)
                weights[own] = value
        self.model.model.backbone.model.load_state_dict(weights)

    @property
    def blocks(self) -> Any:
        return self.model.model.encoder.layers

    def forward(self, picture: torch.Tensor) -> torch.Tensor:
        logits, boxes = self.model(picture, return_dict=False)[:2]
        return torch.cat([boxes * SIDE, logits.softmax(-1)[..., :-1]], -1)


class Segmenter(nn.Module):
    """DINOv2, giving for each pixel its likeness to eight patches of two photos."""

    def __init__(self) -> None:
        super().__init__()
        self.model = _load(transformers.AutoModel, "facebook/dinov2-small")
        self.grid = SIDE // self.model.config.patch_size
        patches = [self._patches(photo(name))[0, 20::67] for name in ("astronaut", "coffee")]
        self.head = nn.Linear(self.model.config.hidden_size, 8, bias=False)
        self.head.weight.data = nn.functional.normalize(torch.cat(patches).detach())

    @property
    def blocks(self) -> Any:
        return self.model.encoder.layer

    def _patches(self, picture: torch.Tensor) -> Any:
        return self.model(picture, return_dict=False)[0][:, 1:]

    def forward(self, picture: torch.Tensor) -> Any:
        maps = self.head(self._patches(picture)).transpose(1, 2).unflatten(2, (self.grid,) * 2)
        return nn.functional.interpolate(maps, (SIDE, SIDE), mode="bilinear")


class Encoder(nn.Module):
    """MiniLM, giving a unit vector for each sentence."""

    NAME = "sentence-transformers/all-MiniLM-L6-v2"

    def __init__(self) -> None:
        super().__init__()
        self.model = _load(transformers.AutoModel, self.NAME)

    @property
    def blocks(self) -> Any:
        return self.model.encoder.layer

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        mask = ids != 0
        tokens = self.model(ids, attention_mask=mask.long(), return_dict=False)[0]
        return nn.functional.normalize((tokens * mask[..., None]).sum(1))


class LanguageModel(nn.Module):
    """DistilGPT-2, giving 50,257 logits for each position."""

    NAME = "distilbert/distilgpt2"

    def __init__(self) -> None:
        super().__init__()
        self.model = _load(transformers.AutoModelForCausalLM, self.NAME)
        for parent in list(self.model.modules()):  # quantization knows only nn.Linear
            for name, child in parent.named_children():
                if type(child).__name__ == "Conv1D":
                    linear = nn.Linear(child.nx, child.nf, device="meta")
                    linear.weight = nn.Parameter(child.weight.T.contiguous())
                    linear.bias = child.bias
                    setattr(parent, name, linear)

    @property
    def blocks(self) -> Any:
        return self.model.transformer.h

    def forward(self, ids: torch.Tensor) -> Any:
        return self.model(ids, use_cache=False, return_dict=False)[0]


class Sentiment(nn.Module):
    """DistilBERT, giving two logits for each sentence."""

    NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

    def __init__(self) -> None:
        super().__init__()
        self.model = _load(transformers.AutoModelForSequenceClassification, self.NAME)

    @property
    def blocks(self) -> Any:
        return self.model.distilbert.transformer.layer

    def forward(self, ids: torch.Tensor) -> Any:
        return self.model(ids, attention_mask=(ids != 0).long(), return_dict=False)[0]
