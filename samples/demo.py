"""The tutorial's steps on a small digit classifier, with nothing to download: `make demo`."""

import contextlib
import shutil
from pathlib import Path
from typing import Any

import torch

import bundler
from samples.common import command, output
from samples.digits import trained, write_data_set

GATE = """[[tool.model-bundler.gate]]
path = "models/*.pte"
against = "int8.pte"
max-growth = "2%"
"""


def heading(text: str) -> None:
    print(f"\n# {text}", flush=True)


def run(line: str, status: int = 0) -> None:
    command(*line.split(), status=status)


def export(model: torch.nn.Module, image: torch.Tensor, path: str, **options: Any) -> None:
    sample = bundler.Sample((image,), name="digit")
    exported = bundler.export(model, samples=[sample], mode="executorch", self_test=True, **options)
    bundler.save(exported, path)
    print(f"Wrote {path}: {Path(path).stat().st_size / 1000:.1f} kB.", flush=True)


def self_test_scores(path: str) -> list[float]:
    """Call the self-test as an app would, on the stock runtime."""
    from executorch.runtime import Runtime

    program = Runtime.get().load_program(path)
    (scores,) = program.load_method("run_bundled_self_test").execute([])
    return list(scores.tolist())


def steps() -> None:
    heading("1. Train a digit classifier, and export it with one image as its sample.")
    images, labels = write_data_set(Path())
    model, image = trained(images, labels), images[:1].clone()
    export(model, image, "float.pte")
    run("verify float.pte")

    heading("2. Quantize it to int8. Then do so again, with pixels that go up to 255 by mistake.")
    export(model, image, "int8.pte", quantize="int8", data=[(images[:32], labels[:32])])
    export(model, image * 255, "bad.pte", quantize="int8")

    heading("3. Choose between them on a validation set. bad.pte should fail.")
    limits = "--data val.toml --max-accuracy-drop 1% --processes 3 --seconds 0.3"
    run(f"compare float.pte int8.pte bad.pte {limits} -o compare.html", status=1)

    heading("4. Find out what is wrong with bad.pte.")
    run("diagnose bad.pte --against float.pte", status=1)

    heading("5. A pull request replaces int8.pte with bad.pte. The gate should stop it.")
    Path("pyproject.toml").write_text(GATE)
    Path("models").mkdir()
    shutil.copy("bad.pte", "models/digits.pte")
    run("gate", status=1)

    heading("6. Call run_bundled_self_test() in int8.pte, as an app would. Up to 1 passes.")
    (score,) = self_test_scores("int8.pte")
    print(f"Score: {score:.2f}, so the self-test {'passes' if score <= 1 else 'fails'}.")


def main() -> None:
    folder = output("demo")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with contextlib.chdir(folder):
        steps()
    print(f"\nThe models are in {folder}, and the report is {folder / 'compare.html'}.")
    print("docs/tutorial.md takes a pretrained model through the same steps.")


if __name__ == "__main__":
    main()
