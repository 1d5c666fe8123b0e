"""`export --quantize int8` on pretrained models, beside float32 and ExecuTorch's stock recipe.

`python -m benchmarks.export [resnet18] [dinov2] [minilm]` works in build/export. Quality is
measured on inputs that the export never saw: other photos, and other paragraphs.
"""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from transformers import AutoModel, AutoModelForImageClassification

import bundler

FOLDER = Path("build/export")
MINILM, LONGEST = "sentence-transformers/all-MiniLM-L6-v2", 256
PHOTOS = {
    "samples": ["chelsea"],
    "data": ["astronaut", "camera", "coins", "immunohistochemistry", "hubble_deep_field", "brick"],
    "unseen": ["coffee", "rocket", "clock", "grass"],
}


def resnet18() -> Any:
    return AutoModelForImageClassification.from_pretrained("microsoft/resnet-18")


def dinov2() -> Any:
    return AutoModel.from_pretrained("facebook/dinov2-small")


def minilm() -> Any:
    return AutoModel.from_pretrained(MINILM)


@dataclass(frozen=True)
class Task:
    output: str
    check: str
    flags: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ("int8",)


TASKS = {
    "resnet18": Task("logits", "cosine:0.98"),
    "dinov2": Task("pooler_output", "cosine:0.95", kinds=("int8", "int8-dynamic")),
    "minilm": Task("last_hidden_state", "cosine:0.99", ("-i", f"1x1..{LONGEST},high=30522")),
}


def photos(part: str) -> Iterator[str]:
    from PIL import Image
    from skimage import data

    for name in PHOTOS[part]:
        Image.fromarray(getattr(data, name)()).convert("RGB").save(FOLDER / f"{name}.png")
        for size in (256,) if part == "samples" else (256, 400):
            yield f"{name}.png,resize={size},crop=224,normalize=imagenet"


def paragraphs(part: str) -> Iterator[str]:
    """Yield prose from Python's own manual, from a few words to nearly the longest input."""
    from huggingface_hub import hf_hub_download

    tokenizer = FOLDER / "tokenizer.json"
    definition = json.loads(Path(hf_hub_download(MINILM, tokenizer.name)).read_text())
    definition["truncation"]["max_length"], definition["padding"] = LONGEST, None
    tokenizer.write_text(json.dumps(definition))
    texts = (" ".join(x.split()) for text in topics.values() for x in text.split("\n\n"))
    prose = sorted(
        {x for x in texts if x.endswith(".") and 20 < len(x) < 1000}, key=lambda x: (len(x), x)
    )
    start, count = {"samples": (3, 2), "data": (1, 16), "unseen": (2, 32)}[part]
    for number in range(count):
        at = number * (len(prose) - 4) // (count - 1) // 4 * 4 + start
        yield f"{tokenizer.name},text={prose[at]}"


def spec(name: str, part: str) -> Path:
    inputs = paragraphs(part) if name == "minilm" else photos(part)
    path = FOLDER / f"{name}_{part}.toml"
    path.write_text("".join(f"[[sample]]\ninputs = [{json.dumps(x)}]\n" for x in inputs))
    return path


def stock(name: str, kind: str) -> None:
    """Export as ExecuTorch's tutorial does, on the same calibration inputs."""
    import executorch.kernels.quantized  # noqa: F401
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from executorch.exir import to_edge_transform_and_lower
    from torchao.quantization.pt2e import quantize_pt2e  # type: ignore[import-untyped]

    class One(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = globals()[name]()

        def forward(self, x: torch.Tensor) -> Any:
            return self.model(x)[TASKS[name].output]

    inputs = []
    for text in paragraphs("data") if name == "minilm" else photos("data"):
        file, _, rest = text.partition(",")
        pairs = [rest] if name == "minilm" else rest.split(",")
        options = dict(pair.split("=", 1) for pair in pairs)
        inputs.append(bundler.read_input(FOLDER / file, **options).clone())
    free = ({1: torch.export.Dim.DYNAMIC(max=LONGEST)},) if name == "minilm" else None
    with torch.no_grad():
        program = torch.export.export(One().eval(), (inputs[-1],), dynamic_shapes=free)
        if kind == "int8":
            config = xnnpack.get_symmetric_quantization_config(is_per_channel=True)
            quantizer = xnnpack.XNNPACKQuantizer().set_global(config)
            observed = quantize_pt2e.prepare_pt2e(program.module(), quantizer)
            for x in inputs:
                observed(x)
            converted = quantize_pt2e.convert_pt2e(observed)
            program = torch.export.export(converted, (inputs[-1],), dynamic_shapes=free)
    lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
    (FOLDER / f"{name}_stock_{kind}.pte").write_bytes(lowered.to_executorch().buffer)


def cpu_seconds(*arguments: str | Path) -> float:
    before = sum(os.times()[2:4])
    subprocess.run([sys.executable, *arguments], check=True)
    return sum(os.times()[2:4]) - before


def export(name: str, kind: str, output: Path) -> float:
    """Return the CPU seconds that the export takes."""
    task = TASKS[name]
    return cpu_seconds(
        *("-m", "bundler", "export", f"benchmarks.export:{name}", *task.flags),
        *("--spec", spec(name, "samples"), "--data", spec(name, "data"), "--outputs", task.output),
        *("--quantize", kind, "--check", task.check, "--self-test", "--replace", "-o", output),
    )


def measure(name: str) -> None:
    task = TASKS[name]
    ours = {kind: FOLDER / f"{name}_{kind}.pte" for kind in task.kinds}
    own = {kind: export(name, kind, path) for kind, path in ours.items()}
    code = "from benchmarks.export import stock; stock({!r}, {!r})"
    theirs, _ = (cpu_seconds("-c", code.format(name, kind)) for kind in ("int8", "float32"))
    files = [
        FOLDER / f"{name}_stock_float32.pte",
        FOLDER / f"{name}_stock_int8.pte",
        *ours.values(),
    ]
    result = bundler.compare(
        files[0],
        files[1:],
        data=spec(name, "unseen"),
        check=task.check,
        samples=files[-1],
        processes=2,
        seconds=1,
        memory=False,
    )
    for kind, took in own.items():
        print(f"{name}: {kind} took {took:.0f} s of CPU, {took / theirs:.1f} times the stock's")
    for path, one in zip(files[1:], result.comparisons, strict=True):
        data: Any = one.data
        speed = 1 / statistics.geometric_mean(row.ratio or 0 for row in one.results)
        cosine, passing = data.figures["cosine"], data.figures["passing"]
        print(
            f"  {path.name}: {path.stat().st_size / files[0].stat().st_size:.0%} of float32's size,"
            f" {passing.value:.0%} of {data.count} pass {task.check}, mean cosine "
            f"{cosine.value:.4f}, worst {cosine.worst:.4f}, {speed:.2f} times as fast"
        )


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    for chosen in sys.argv[1:] or TASKS:
        measure(chosen)
