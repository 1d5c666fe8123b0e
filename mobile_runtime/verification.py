"""Checks that a file regenerates its inputs and still gives the recorded answers."""

from collections.abc import Sequence

from inflaters.units import format_tensor
from mobile_runtime import protocol
from mobile_runtime.bundles import BundleFile, find_bundle
from mobile_runtime.expectations import mismatch
from mobile_runtime.files import PathLike
from mobile_runtime.jobs import DEFAULT_TIMEOUT, Reply, method_of, run_job, select
from mobile_runtime.leaves import scalar_text
from mobile_runtime.manifest.model import Kind, Method
from mobile_runtime.protocol import InputReport, Job
from mobile_runtime.results import Machine, SampleCheck, Status, Verification


def verify(
    path: PathLike,
    *,
    method: str | None = None,
    sample: int | str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Verification:
    """Run the samples of a bundled model in a worker process, and check inputs and outputs."""
    bundle = find_bundle(path)
    job = Job(
        "run",
        bundle.path,
        bundle.format != "torchscript",
        select(bundle, method, sample),
        bundle.manifest.quantized_engine,
    )
    with run_job(bundle, job, timeout) as reply:
        results = []
        for event in reply.events:
            if isinstance(event, protocol.Ran | protocol.Raised):
                owner = method_of(bundle, event.method)
                status, detail = _judge(bundle, owner, event, reply)
                results.append(
                    SampleCheck(
                        method=owner.name,
                        sample=owner.label(event.index),
                        index=event.index,
                        status=status,
                        detail=detail,
                    )
                )
    return Verification(
        model=bundle.path,
        ok=all(result.ok for result in results),
        complete=all(result.status == "ok" for result in results),
        machine=machine_of(reply),
        results=results,
        notes=engine_notes(job, reply),
    )


def machine_of(reply: Reply) -> Machine:
    started = reply.started
    return Machine(
        device="local", cpu=started.cpu, runtime=started.runtime, threads=started.threads
    )


def engine_notes(job: Job, reply: Reply) -> list[str]:
    moved = dict.fromkeys(
        event.method
        for event in reply.events
        if isinstance(event, protocol.Ran | protocol.Timed) and job.lite and event.engine == "jit"
    )
    return [
        f"{method} ran on the full TorchScript engine, as Python cannot pass its arguments (a "
        "NamedTuple, or an empty or mixed list or dict) to the lite interpreter."
        for method in moved
    ]


def _judge(
    bundle: BundleFile, method: Method, event: protocol.Ran | protocol.Raised, reply: Reply
) -> tuple[Status, str]:
    if isinstance(event, protocol.Raised) and event.inputs is None:
        return "wrong input", f"regenerating it failed: {event.message}"
    wrong = None if method.opaque else input_mismatch(method, event.index, event.inputs or [])
    if wrong:
        return "wrong input", wrong
    if isinstance(event, protocol.Raised):
        return "error", event.message
    expectation = None if method.opaque else method.samples[event.index].expectation
    if expectation is None:
        return "unchecked", "it ran, but the file holds no expected outputs"
    if not expectation.outputs:
        return "unchecked", expectation.reason
    reason = expectation.reason
    recorded, used = bundle.manifest.quantized_engine, reply.started.quantized_engine
    other_engine = bool(recorded) and recorded != used
    if other_engine:
        reason = f"recorded with the quantized engine {recorded}, but run with {used}"
    leaves = [reply.leaf(report) for report in event.outputs]
    wrong = mismatch(expectation.outputs, leaves, values=not other_engine)
    if wrong:
        return "wrong output", wrong
    return ("shapes only", reason) if reason else ("ok", "")


def input_mismatch(method: Method, index: int, reports: Sequence[InputReport]) -> str | None:
    """The first way in which regenerated arguments differ from the manifest, in words."""
    actual = {report.path: report for report in reports}
    arguments = zip(method.argument_names, method.samples[index].arguments, strict=True)
    for position, (name, argument) in enumerate(arguments):
        for path, value in argument.leaves(""):
            if value.kind is Kind.CUSTOM:  # users' code need not give the same bits everywhere
                continue
            report, tensor = actual.get(f"[{position}]{path}"), value.tensor
            if report is None:
                return f"{name}{path} is missing"
            if tensor is None:
                if report.text != scalar_text(value.scalar):
                    return f"{name}{path} is {report.text!r}, expected {value.scalar!r}"
            elif (report.dtype, report.shape) != (tensor.dtype.name, tensor.layout.shape):
                return (
                    f"{name}{path} is {format_tensor(report.dtype, report.shape)}, "
                    f"expected {format_tensor(tensor.dtype.name, tensor.layout.shape)}"
                )
            elif report.strides != tensor.layout.strides:
                return (
                    f"{name}{path} has strides {report.strides}, expected {tensor.layout.strides}"
                )
            elif report.checksum != value.checksum:
                return f"{name}{path} was regenerated with other values than were bundled"
    return None
