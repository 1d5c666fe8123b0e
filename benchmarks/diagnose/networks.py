"""Four pretrained models, and their files in three precisions.

ResNet-18 is whole. The transformers keep their first two blocks, so that they lower in seconds.
"""

import copy
import functools
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from skimage import data as photos
from torch import nn

PRECISIONS = ("float32", "float16", "int8")
HELD_OUT = "dinov2"  # not looked at until the design was fixed
_REPOSITORIES = {
    "resnet18": "timm/resnet18.a1_in1k",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    HELD_OUT: "facebook/dinov2-small",
}
NAMES = tuple(_REPOSITORIES)
_CALIBRATION, _TOKENS, _VOCABULARY = 4, 16, 4096
_PHOTOS = ("astronaut", "immunohistochemistry", "retina", "rocket", "chelsea", "coffee")
_TEXT = (
    "The small boat left the harbour before the sun was up, and by noon the men on board could no "
    "longer see the land. One of them had made the trip many times. He told the others what the "
    "weather would do, where the fish would be, and how long it would take to get home. They did "
    "not believe a word of it, but they were glad to have something to talk about. In the evening "
    "the wind turned, just as he had said, and the water began to rise. Nobody said much after "
    "that. They worked through the night, and when the light came back they saw the town again, "
    "with its white houses and the people who had come down to the water to wait for them."
)


class _Residual(nn.Module):
    def __init__(self, narrow: int, wide: int) -> None:
        super().__init__()
        stride = wide // narrow
        self.conv1 = nn.Conv2d(narrow, wide, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(wide, wide, 3, padding=1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(wide), nn.BatchNorm2d(wide)
        shortcut = [nn.Conv2d(narrow, wide, 1, stride, bias=False), nn.BatchNorm2d(wide)]
        self.downsample = nn.Sequential(*(shortcut if stride > 1 else []))

    def forward(self, x: torch.Tensor) -> Any:
        inner = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(inner)) + self.downsample(x)).relu()


def _resnet18() -> nn.Module:
    parts: OrderedDict[str, nn.Module] = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(),
        maxpool=nn.MaxPool2d(3, 2, 1),
    )
    for stage in range(4):
        wide = 64 << stage
        blocks = _Residual(max(wide // 2, 64), wide), _Residual(wide, wide)
        parts[f"layer{stage + 1}"] = nn.Sequential(*blocks)
    parts.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, 1000))
    model = nn.Sequential(parts)
    model.load_state_dict(load_file(checkpoint("resnet18")))
    return model


class _FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x)[0]


def checkpoint(name: str) -> str:
    return str(hf_hub_download(_REPOSITORIES[name], "model.safetensors"))


@functools.cache
def network(name: str) -> nn.Module:
    if name == "resnet18":
        return _resnet18().eval().requires_grad_(False)
    kind: Any = transformers.AutoModelForCausalLM if name == "smollm2" else transformers.AutoModel
    config = transformers.AutoConfig.from_pretrained(_REPOSITORIES[name])
    config.num_hidden_layers, config.use_cache = 2, False
    model = kind.from_pretrained(_REPOSITORIES[name], config=config, dtype=torch.float32)
    if name == "smollm2":  # its commonest tokens
        model.resize_token_embeddings(_VOCABULARY)
    if name == HELD_OUT:  # as is usual, the positions are resized before the export
        stored = model.embeddings.interpolate_pos_encoding(torch.zeros(1, 65, 384), 112, 112)
        model.embeddings.position_embeddings = nn.Parameter(stored.detach())
    return _FirstOutput(model).eval().requires_grad_(False)


@functools.cache
def _inputs(name: str) -> list[torch.Tensor]:
    if name in ("minilm", "smollm2"):
        ids = transformers.AutoTokenizer.from_pretrained(_REPOSITORIES[name])(_TEXT).input_ids
        ids = [x for x in ids if name == "minilm" or x < _VOCABULARY]
        return list(torch.tensor(ids[: 6 * _TOKENS]).reshape(6, 1, _TOKENS))
    side = 112 if name == HELD_OUT else 224
    pixels = [Image.fromarray(getattr(photos, x)()).resize((side, side)) for x in _PHOTOS]
    scaled = (np.array(pixels) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return [x[None].contiguous() for x in torch.tensor(scaled).float().permute(0, 3, 1, 2)]


def inputs(name: str, precision: str = "float32") -> list[torch.Tensor]:
    """Return two inputs that the calibration has not seen."""
    halved = precision == "float16" and _inputs(name)[0].is_floating_point()
    return [x.half() if halved else x.clone() for x in _inputs(name)[_CALIBRATION:]]


def lowered(name: str, precision: str, folder: Path) -> Path:
    """Return the model's .pte, which is made only if `folder` lacks it."""
    path = folder / f"{name}-{precision}.pte"
    if not path.exists():
        path.write_bytes(lowering(name, precision).buffer)
    return path


def lowering(name: str, precision: str, **options: Any) -> Any:
    """Lower the model as ExecuTorch's own guides do."""
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
    from executorch.exir import to_edge_transform_and_lower
    from torchao.quantization.pt2e import quantize_pt2e  # type: ignore[import-untyped]

    model, example = copy.deepcopy(network(name)), (inputs(name, precision)[0],)
    if precision == "float16":
        model = model.half()
        # ExecuTorch's float16 layer norm overflows on MiniLM, so these stay in float32.
        for norm in (x for x in model.modules() if isinstance(x, nn.LayerNorm)):
            norm.float().register_forward_pre_hook(lambda _, given: given[0].float())
            norm.register_forward_hook(lambda _, given, output: output.half())
    if precision == "int8":
        config = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True)
        quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(config)
        if name == "smollm2":  # whose masks and integers the global setting would quantize too
            quantizer = xnnpack_quantizer.XNNPACKQuantizer()
            quantizer.set_operator_type(torch.ops.aten.linear.default, config)
            quantizer.transform_for_annotation = lambda graph: graph
        model = quantize_pt2e.prepare_pt2e(torch.export.export(model, example).module(), quantizer)
        for x in _inputs(name)[:_CALIBRATION]:
            model(x)
        model = quantize_pt2e.convert_pt2e(model)
    program = torch.export.export(model, example)
    edge = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()], **options)
    return edge.to_executorch()
