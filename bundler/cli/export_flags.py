"""Turns the flags of `export` into an export, and reports on it."""

import time
import warnings
from collections.abc import Mapping
from typing import Any

import click
import torch

import bundler
from bundler.cli.additions import output_options, report_addition, reporting_failure
from bundler.cli.export_inputs import Inputs
from bundler.cli.model_output import taking_turns
from bundler.exporter.export import as_module, run_export
from bundler.exporter.folding import unwrapped
from bundler.exporter.loading import load_source
from bundler.exporter.options import Host, Options
from bundler.exporter.saved import write_verified
from bundler.exporter.saved_programs import ProgramModule
from bundler.sources.options import Context
from bundler.support.samples import by_method
from bundler.support.text import printable
from bundler.targets.table import TARGETS, check_output, spare_companion, suffix_of
from inflaters.errors import InvalidValueError
from mobile_runtime.support import Progress, choices, is_same_file, load_libraries, reading
from mobile_runtime.verdicts import parse_allowed

_PASSED_ON = (
    *("mode", "dtype", "freeze", "quantize", "backend", "data", "min_agreement"),
    *("max_accuracy_drop", "expect", "check", "rtol", "atol", "outliers", "self_test"),
)


def run(
    source: str, output: str, weights: str | None, as_json: bool, flags: dict[str, Any]
) -> None:
    given = _options(flags, _is_pte(output, weights, flags))
    progress, writing = _stages(), output_options(flags)
    load_libraries(flags["load_library"])
    progress(f"Loading {source}")
    unused_generator = torch.get_rng_state()
    model, options = load_source(source)
    may_be_untrained = not weights and not torch.equal(unused_generator, torch.get_rng_state())
    known = ["specs", "samples", *Options.__annotations__]
    for key in options.keys() - set(known):
        raise InvalidValueError(
            f"{source} gives {key!r}, which is no option. {choices(str(key), known)}"
        )
    options |= given
    options["allow"] = writing["allow"] | parse_allowed(options.get("allow"))
    with warnings.catch_warnings(record=True) as caught, reporting_failure(output, as_json):
        warnings.simplefilter("always", bundler.BundleWarning)
        module, attribute = as_module(model)
        if weights and isinstance(module, ProgramModule):
            raise click.UsageError("A .pt2 holds its weights. Leave --weights out.")
        if weights:
            bundler.load_weights(model, weights, assign=any(x.is_meta for x in module.parameters()))
        floats = (str(x.dtype) for x in module.parameters() if x.is_floating_point())
        context = Context(next(floats, "float32").removeprefix("torch."), output)
        inputs = Inputs(unwrapped(module), attribute, context)
        inputs.read(flags)
        specs, samples = _with_inputs(options, inputs)
        if specs is None and not (
            samples or options["scenarios"] or isinstance(module, ProgramModule)
        ):
            shape = "1x1..64,high=VOCABULARY_SIZE" if flags["prompt"] else "1x3x224x224"
            raise click.UsageError(f"Say what the model takes, as in --input {shape} or --spec.")
        host = Host(progress, writing["libraries"], writing["timeout"], inputs.generations)
        wanted = Options(**options)
        result = run_export(model, specs, samples, wanted, host)
        progress(f"Writing {output}")
        with taking_turns(output):
            added = write_verified(result.model, output, writing | {"allow": wanted.allowed})
    notes = [str(w.message) for w in caught if issubclass(w.category, bundler.BundleWarning)]
    if may_be_untrained:
        notes.append(
            f"{source} initialized weights at random. Unless it then loads trained ones, name a "
            "checkpoint with --weights."
        )
    added.notes += [*context.notes, *result.notes, *notes]
    added.reasons += result.reasons
    report_addition(output, added, 0, as_json, "the eager model", result.summary)


def _is_pte(output: str, weights: str | None, flags: Mapping[str, Any]) -> bool:
    executorch = suffix_of(output) in TARGETS["executorch"].suffixes
    check_output(output, TARGETS["executorch" if executorch else "torch"])
    spare_companion(output)
    if weights:
        reading(weights).close()
        if is_same_file(weights, output):
            raise click.UsageError(f"The export would overwrite {weights}. Name another file.")
    if executorch and flags["mode"]:
        raise click.UsageError("--mode is for TorchScript. A .pte goes through torch.export.")
    for flag in () if executorch else ("quantize", "backend", "data"):
        if flags[flag]:
            raise click.UsageError(f"--{flag} is for ExecuTorch. Name a .pte with -o.")
    return executorch


def _options(flags: Mapping[str, Any], executorch: bool) -> dict[str, Any]:
    options = {x: flags[x] for x in _PASSED_ON if flags[x] or isinstance(flags[x], float)}
    options |= {"mode": "executorch"} if executorch else {}
    options |= {"prune": False} if flags["no_prune"] else {}
    if flags["outputs"]:
        keys = [int(k) if k.isdecimal() else k for k in map(str.strip, flags["outputs"].split(","))]
        options["outputs"] = keys if len(keys) > 1 else keys[0]
    return options


def _with_inputs(options: dict[str, Any], inputs: Inputs) -> tuple[Any, Any]:
    """Pop the specs and samples from the factory's options, and merge in those from the flags."""
    specs, own = options.pop("specs", None), options.pop("samples", None)
    samples = by_method(own) if own else {}
    for name, rows in inputs.samples.items():
        samples[name] = [*samples.get(name, ()), *rows]
    options["scenarios"] = [*options.get("scenarios", ()), *inputs.scenarios]
    only_forward = list(inputs.specs) == ["forward"]
    return inputs.specs["forward"] if only_forward else inputs.specs or specs, samples


def _stages() -> Progress:
    """Return a progress callback that prints a line for each stage, so that logs show them."""
    start = time.monotonic()
    return lambda what: click.echo(
        f"[{time.monotonic() - start:4.0f} s] {printable(what)}", err=True
    )
