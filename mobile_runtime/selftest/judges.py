"""Makes the program that judges one call's outputs, check by check."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from mobile_runtime.checks import close
from mobile_runtime.checks.base import Check
from mobile_runtime.checks.cosine import Cosine
from mobile_runtime.checks.equal import Equal
from mobile_runtime.checks.judge import DAMAGE, needs_same_engine
from mobile_runtime.checks.packing import unpack_integers, unpacked
from mobile_runtime.checks.peaks import ALLOWED, Peaks
from mobile_runtime.checks.recording import name_of
from mobile_runtime.checks.rows import Rows
from mobile_runtime.checks.sqnr import Sqnr
from mobile_runtime.checks.texts import stored_check
from mobile_runtime.checks.topk import RankCheck
from mobile_runtime.manifest.model import CheckId, Key, Manifest, RecordedOutput
from mobile_runtime.selftest.distances import score_cosine, score_distance
from mobile_runtime.selftest.integers import score_equal
from mobile_runtime.selftest.outputs import HostOnlyError, Output
from mobile_runtime.selftest.parts import score_parts
from mobile_runtime.selftest.passes import Pass, padded
from mobile_runtime.selftest.program import (
    Buffer,
    Code,
    Op,
    Program,
    Slice,
    constant,
    empty,
    number,
)
from mobile_runtime.selftest.ranks import score_leaders, score_ranks

_AS_FLOAT32 = ("float16", "bfloat16", "float32", "qint8", "quint8", "qint32")
_HELD_AS = {  # by an output's dtype, or its type in Python
    **{name: name for name in ("bool", "uint8", "int8", "int16", "int32", "int64", "float64")},
    **dict.fromkeys(_AS_FLOAT32, "float32"),
    "int": "int64",
    "float": "float64",
}


def outputs_to_judge(manifest: Manifest, key: Key) -> list[RecordedOutput]:
    """Return what is expected of a sample, or of one step, with paths from that call's result."""
    steps = manifest.steps(key)
    expectation = manifest.sample(steps[0][0] if steps else key).expectation
    if expectation is None:
        raise HostOnlyError("the file holds no expected outputs")
    if expectation.reason or not expectation.outputs:
        raise HostOnlyError(expectation.reason)
    prefix = f"[{dict(steps)[key].position}]" if steps[1:] else ""
    return [
        dataclasses.replace(output, path=output.path.removeprefix(prefix))
        for output in expectation.outputs
        if output.path.startswith(prefix)
    ]


def takes_any_float(output: RecordedOutput) -> bool:
    """Return whether its checks take one float type for another."""
    return "float" in output.dtype and not needs_same_engine(output)


@np.errstate(all="ignore")
def program_for(outputs: Sequence[RecordedOutput]) -> Program:
    """Return a program with an input for each output. Raise `HostOnlyError` if there is none."""
    program, scores = Program(), Buffer("float64", 0)
    for recorded in outputs:
        name = name_of(recorded.path)
        if recorded.dtype not in _HELD_AS:
            raise HostOnlyError(f"{name} is of the type {recorded.dtype}")
        size = math.prod(recorded.shape)
        now = Slice(Buffer(_HELD_AS[recorded.dtype], padded(size)), recorded.shape or (1,))
        program.inputs.append(now)
        if now.buffer.size > size:
            program.code.emit(Op.FILL, Slice(now.buffer, (now.buffer.size - size,), size), p=0)
        try:
            if size:
                _judge(Output(recorded, now, scores), program.code)
        except HostOnlyError as error:
            raise HostOnlyError(f"{name}: {error}") from error
        except DAMAGE as error:
            raise HostOnlyError(f"what is stored of {name} is damaged") from error
    if not scores.size:
        program.code.emit(Op.FILL, program.result, p=0)
        return program
    worst = program.code.reduce(Op.AMAX, empty("float64", 1), Slice(scores, (scores.size,)))
    program.code.emit(Op.COPY, program.result, worst)
    return program


def _judge(output: Output, code: Code) -> None:
    recorded = output.recorded
    checks = [(stored_check(check.text), check.data) for check in recorded.checks]
    if not checks:
        if recorded.check is not CheckId.FULL or "float" in output.now.dtype:
            raise HostOnlyError("it was recorded by an older release; `add --record` renews it")
        checks = [(Equal(), b"")]
    if output.whole is None and len(checks) > 1 and all(isinstance(x, Equal) for x, _ in checks):
        checks = checks[:1]  # how far integers may move; only the host counts how many did
    for check, data in sorted(checks, key=lambda pair: isinstance(pair[0], close.Close)):
        _score(output, code, check, data)


def _score(output: Output, code: Code, check: Check, data: bytes) -> None:
    rows = Rows.of(output.recorded.shape)
    if isinstance(check, close.Close):
        _score_close(output, code, unpacked(data, close.Stored), rows)
    elif isinstance(check, Equal):
        score_equal(output, code, check, data)
    elif isinstance(check, RankCheck) and rows:
        best = unpack_integers(data) if output.whole is None else rows.table(output.whole).argmax(1)
        score_ranks(output, code, rows, best, check.worst_rank)
    elif isinstance(check, Sqnr | Cosine):
        walk = Pass(output.now.size)
        x = output.ordinary(walk)
        if isinstance(check, Sqnr):
            score_distance(output, walk, x, check.allowed * output.then.norm)
        else:
            score_cosine(output, walk, x, check.least)
        code += walk.finished()
    else:
        raise HostOnlyError(f"only the host has the check {check.name}")


def _score_close(output: Output, code: Code, stored: close.Stored, rows: Rows | None) -> None:
    walk = Pass(output.now.size)
    x = output.ordinary(walk, fill_rtol=output.recorded.rtol)
    if stored.parts:
        score_parts(output, walk, x, stored.parts)
    score_distance(output, walk, x, stored.allowed * math.sqrt(walk.size))
    code += walk.finished()
    if stored.peaks:
        _score_peaks(output, code, stored.peaks)
    if stored.leaders and rows:
        score_leaders(output, code, rows, stored.leaders)


def _score_peaks(output: Output, code: Code, peaks: Peaks) -> None:
    positions = unpack_integers(peaks.positions)
    if not 0 <= positions.min() <= positions.max() < output.now.size:
        raise ValueError("a peak lies outside the output")
    now = code.gather(output.now, constant(positions))
    shares = code.new(Op.DIVIDE, "float64", now, constant(peaks.values.values(), "float64"))
    output.limit(code, code.update(shares, Op.ADD, number(1), p=-1), ALLOWED)
