"""Widens tolerances that were recorded on a CPU, for a backend that computes in float16."""

from dataclasses import replace

from mobile_runtime.checks import default_rtol, with_tolerances
from mobile_runtime.formats import ModelInfo
from mobile_runtime.manifest import Expectation, Manifest, RecordedOutput

_RTOL = default_rtol(["float16"])


def for_backends(manifest: Manifest, model: ModelInfo) -> Manifest:
    """Raise `rtol` to float16's for samples on a float16 backend, unless the user set it."""
    changed = {}
    for key in manifest.runnable():
        sample, methods = manifest.sample(key), manifest.methods_of(key)
        chosen = sample.check_options.rtol is not None
        if sample.expectation and not chosen and methods & model.precision.half_backends:
            changed[key] = replace(sample, expectation=_widened(sample.expectation))
    return manifest.with_samples(changed) if changed else manifest


def _widened(expectation: Expectation) -> Expectation:
    later = expectation.next_call and _widened(expectation.next_call)
    return replace(expectation, outputs=tuple(map(_output, expectation.outputs)), next_call=later)


def _output(output: RecordedOutput) -> RecordedOutput:
    if "float" not in output.dtype or output.rtol >= _RTOL:
        return output
    # Given only an atol, this never narrows a tolerance that was measured.
    alone = Expectation((replace(output, rtol=_RTOL),))
    return with_tolerances(alone, atol=output.atol).outputs[0]
