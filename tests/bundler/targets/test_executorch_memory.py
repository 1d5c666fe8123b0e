"""What samples in a .pte take of memory: as they are added, and as they are regenerated."""

import importlib.util
import math
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import bundler
import inflaters
import mobile_runtime
from bundler.targets.executorch import evaluator, method
from inflaters import recipes as r
from inflaters.evaluator import evaluate
from mobile_runtime.formats.executorch import Stretch, spliced
from mobile_runtime.formats.table import model_in
from samples.common import photo
from tests.support.commands import python, run
from tests.support.hosts import linux_only
from tests.support.paths import FIXTURES, ROOT
from tests.support.primitives import CASES, as_template
from tests.support.programs import Function, decoded, program, stock, taking
from tests.support.values import facts

SAMPLE, SHAPE = "get_bundled_input_for_forward_0", (1, 3, 224, 224)


def arenas(buffer, name=SAMPLE):
    """By ExecuTorch's own reader."""
    (plan,) = (plan for plan in decoded(buffer).program.execution_plan if plan.name == name)
    return plan.non_const_buffer_sizes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "makers"),
    [
        (torch.float, [lambda: inflaters.randn(SHAPE), photo, lambda: inflaters.image(photo())]),
        (torch.half, [lambda: inflaters.randn(SHAPE, dtype=torch.half)]),
        (torch.uint8, [lambda: inflaters.randint(256, SHAPE, dtype=torch.uint8)]),
    ],
)
def test_an_arena_is_at_most_two_and_a_half_times_its_tensors(dtype, makers):
    like = torch.empty(SHAPE, dtype=dtype)
    bare = taking(like)
    for make in makers:
        buffer = bundler.bundle(bare, [(make(),)], expect=None, limit=None).buffer
        *shared, own = arenas(buffer)
        assert shared == [0, 0, 0]
        assert like.nbytes <= own <= 2.5 * like.nbytes
        assert model_in(buffer, "m").container.sample_memory("forward", 0) == own


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3, 32])
def test_pieces_make_the_same_bits_as_numpy(count, monkeypatch):
    monkeypatch.setattr(evaluator, "_piece_count", lambda *_: count)
    numbers = np.random.default_rng(0)
    column, row = (r.read(numbers.integers(-99, 99, size), "int32") for size in ((67, 1), 5))
    grid, sums = r.random_bits((67, 5), 1), r.cumsum(r.read(np.ones((67, 5), np.int32)), 0)
    recipes = [
        *(recipe for recipe, _ in CASES.values()),
        *(r.random_normal((size,), 3) for size in (1, 5, 33, 1001)),
        r.cast(r.iota(1001), "uint8"),
        r.multiply(r.add(grid, column), row),
        r.add(column, row),
        r.add(row, r.reshape(r.iota(67, "int32"), (67, 1))),
        r.add(r.multiply(sums, sums), grid),
        r.cast(r.add(r.cumsum(column, 0), 1), "int64"),
        r.bitcast(r.cast(r.random_bits((67, 8), 2), "uint8"), "int64"),
        r.bitcast(r.add(grid, 1), "int16"),
        r.gather(r.read(numbers.normal(size=(4, 3))), r.bitwise_and(grid, 3)),
        r.divide(r.random_normal((33,), 4), 3),
        r.shift_right(r.multiply(grid, 77), r.bitwise_and(column, 31)),
        r.shift_right(r.multiply(grid, 77), r.gather(r.read([0, 31], "int32"), r.less(column, 0))),
    ]
    expected = [torch.from_numpy(np.array(evaluate(recipe), order="C")) for recipe in recipes]
    row = tuple(map(as_template, recipes))
    bundled = bundler.bundle(taking(*expected), [row], expect=None, limit=None)
    assert facts(stock(bundled.buffer, SAMPLE)) == facts(expected)


@pytest.mark.compiler
@linux_only("it passes flags of GNU's linker")
def test_samples_outlast_a_call_that_shares_its_arenas_and_add_mends_old_ones(
    tmp_path, monkeypatch
):
    root = Path(*importlib.util.find_spec("executorch").submodule_search_locations[:1])
    includes = (root / "include", root / "include/executorch/runtime/core/portable_type/c10")
    app = tmp_path / "app"
    subprocess.run(
        [
            *("c++", "-std=c++17", "-DC10_USING_CUSTOM_GENERATED_MACROS", "-o", app),
            *(f"-isystem{folder}" for folder in includes),
            ROOT / "tests/support/shared_arenas.cpp",
            *(f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-Wl,--no-as-needed", "-lexecutorch"),
            *("-lexecutorch_kernels_optimized", "-lexecutorch_backend_xnnpack"),
        ],
        check=True,
    )

    def answers(path):
        return [float(x) for x in subprocess.check_output([app, path], text=True).split()]

    old, new, x = tmp_path / "old.pte", tmp_path / "new.pte", torch.linspace(1, 2, 64)
    bare = program({"forward": (Function(lambda x: (x + 1).sin().exp()), (x,))})
    with monkeypatch.context() as patch:
        patch.setattr(method, "_ARENA", 1)  # as the first release had it
        bundler.save(bundler.bundle(bare, [(x,)], expect=None), old)
    right = pytest.approx([math.exp(math.sin(2))] * 2)
    assert answers(old) != right
    run("add", old, "--from", old, "--replace", "-o", new)
    assert answers(new) == right


def test_add_moves_the_samples_of_a_released_bundle_out_of_the_shared_arenas(tmp_path):
    old, new = FIXTURES / "exported.pte", tmp_path / "new.pte"
    run("add", old, "--from", old, "--replace", "-o", new)
    assert len(arenas(old.read_bytes())) == 2
    assert arenas(new.read_bytes())[:-1] == [0, 0, 0]


@pytest.mark.slow
@linux_only("others report no peak memory")
def test_bench_counts_the_planned_memory_once(tmp_path):
    sizes = {"dynamic_shapes": ({2: torch.export.Dim("length", min=8, max=200_000)},)}
    bare = program({"forward": (nn.Conv1d(1, 64, 3), (torch.ones(1, 1, 16),), sizes)})
    planned = sum(arenas(bare.buffer, "forward"))
    bundled = bundler.bundle(bare, [(inflaters.randn(1, 1, 16),)], expect=None)
    bundler.save(bundled, tmp_path / "m.pte")
    (result,) = mobile_runtime.benchmark(tmp_path / "m.pte", processes=1, runs=2).results
    assert 0.9 * planned < result.peak_memory_bytes < 1.3 * planned


@pytest.mark.slow
def test_add_and_strip_hold_neither_the_program_nor_torch(tmp_path):
    bare = program({"forward": (nn.Linear(2048, 3072), (torch.ones(1, 2048),))}).buffer
    (tmp_path / "bare.pte").write_bytes(bare)
    script = """if True:
        import sys, tracemalloc
        from bundler.cli import main
        add = "add {} -i randn:1x2048 --expect none -o m.pte"
        main(add.format("bare.pte").split(), standalone_mode=False)  # which imports what it needs
        tracemalloc.start()
        for words in (add.format("m.pte"), "strip m.pte -o m.pte"):
            main(words.split(), standalone_mode=False)
        print(tracemalloc.get_traced_memory()[1], "torch" in sys.modules)
    """
    done = python("-c", script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    peak, imported = done.stdout.split()[-2:]
    assert int(peak) < len(bare) / 4
    assert imported == "False"
    assert (tmp_path / "m.pte").read_bytes() == bare


@settings(max_examples=100)
@given(st.lists(st.binary(max_size=9)), st.integers(0, 40), st.integers(-1, 40))
def test_a_spliced_file_reads_as_its_parts_joined(parts, start, count):
    inner, whole = spliced(parts), b"".join(parts)
    file = spliced([b"<", Stretch(inner, 0, len(whole)), b">"])
    file.seek(start)
    assert file.read(count) == (b"<" + whole + b">")[start:][: None if count < 0 else count]
