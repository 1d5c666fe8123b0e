"""The C++ and the TypeScript of docs/apps.md. test_pretrained.py runs its Kotlin."""

import re
import subprocess
from importlib.resources import files
from pathlib import Path

import pytest
import torch

import bundler
from tests.support.android.app import ANDROID, tool
from tests.support.android.twins import write_twin
from tests.support.paths import ROOT
from tests.support.programs import Function, program

pytestmark = pytest.mark.tools


def example(language):
    page = (ROOT / "docs/apps.md").read_text()
    (code,) = re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    return code


def test_the_cpp_passes_a_healthy_model_and_fails_its_broken_twin(tmp_path):
    row, good, broken = (torch.ones(1, 4),), tmp_path / "good.pte", tmp_path / "broken.pte"
    sine, cosine = (program({"forward": (Function(x), row)}) for x in (torch.sin, torch.cos))
    bundler.save(bundler.bundle(sine, [row], self_test=True), good)
    write_twin(cosine, good, broken)
    source, built = tmp_path / "example.cpp", tmp_path / "example"
    source.write_text(example("cpp") + "int main(int, char** words) { return !passes(words[1]); }")
    wheel = Path(str(files("executorch.exir"))).parent
    include, lib = wheel / "include", wheel / "lib"
    flags = [f"-I{include}", f"-I{include}/executorch/runtime/core/portable_type/c10", f"-L{lib}"]
    flags += ["-DC10_USING_CUSTOM_GENERATED_MACROS", f"-Wl,-rpath,{lib},--no-as-needed"]
    libraries = "-lexecutorch", "-lexecutorch_kernels_optimized"
    tool("g++", "-std=c++17", source, *flags, *libraries, "-o", built)
    assert [subprocess.run([built, model]).returncode for model in (good, broken)] == [0, 1]


def test_the_typescript_fits_react_native_executorch(tmp_path):
    modules = ANDROID / "typescript/node_modules"
    (tmp_path / "node_modules").symlink_to(modules)
    (tmp_path / "example.ts").write_text(example("ts"))
    flags = "--strict --noEmit --skipLibCheck --lib es2022 --module esnext"
    compiler = ["node", modules / "typescript/bin/tsc", "--moduleResolution", "bundler"]
    tool(*compiler, *flags.split(), "example.ts", cwd=tmp_path)
