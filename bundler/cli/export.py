"""The command `export`."""

import contextlib
import importlib
import inspect
import operator
import os
import re
import sys
import traceback
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

import bundler
from bundler.cli.common import (
    Command,
    allow_option,
    existing_output_options,
    json_option,
    limit_option,
    tolerance_options,
    worker_options,
)
from inflaters.errors import Error, InvalidTypeError, InvalidValueError, ModelError
from inflaters.user_code import user_code
from mobile_runtime.support import choices
from mobile_runtime.verdicts import parse_allowed


@click.command(cls=Command)
@click.option(
    "-o", "--output", required=True, metavar="FILE", help="The .ptl, .pt or .pte to write."
)
@click.option("--weights", metavar="FILE", help="A checkpoint to load first.")
@click.option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    metavar="[NAME=]SHAPE",
    help="The shape of one argument, with N for a free size. Options: dtype=, low=, high=.",
)
@click.option("--method", help="The method that the inputs are for.  [default: forward]")
@click.option("--outputs", metavar="KEY,...", help="Keep only these outputs, by key or position.")
@click.option(
    "--no-prune", is_flag=True, help="Keep the inputs and weights that --outputs does not need."
)
@click.option(
    "--mode",
    type=click.Choice(["script", "trace"]),
    help="How to make TorchScript.  [default: script, or else trace]",
)
@click.option(
    "--dtype",
    type=click.Choice(["float16", "bfloat16"]),
    help="Store the parameters in this dtype.",
)
@click.option("--freeze", is_flag=True, help="Fold the weights into the code.")
@tolerance_options
@existing_output_options
@allow_option
@worker_options
@json_option
@limit_option
@click.argument("factory", metavar="MODULE:FACTORY")
def export(factory: str, output: str, weights: str | None, as_json: bool, **flags: Any) -> None:
    """Export a Python model as a verified, bundled file.

    FACTORY is a class or a function without arguments. It returns the module, or the module and a
    dict of options for bundler.export, such as its specs. Flags win over those.

    \b
    Examples:
      model-bundler export app.nets:build --weights last.pt -i Nx3x224x224 -o model.ptl
      model-bundler export app.nets:Tagger -i ids=Nx128,dtype=int64,high=30000 -o model.pte
    """
    from bundler.cli.additions import output_options, report_addition, reporting_failure
    from bundler.cli.model_output import taking_turns
    from bundler.targets.table import TARGETS, check_output, spare_companion, suffix_of
    from mobile_runtime.support import is_same_file, reading

    executorch = suffix_of(output) in TARGETS["executorch"].suffixes
    check_output(output, TARGETS["executorch" if executorch else "torch"])
    spare_companion(output)
    if weights:
        reading(weights).close()
        if is_same_file(weights, output):
            raise click.UsageError(f"The export would overwrite {weights}. Name another file.")
    if executorch and flags["mode"]:
        raise click.UsageError("--mode is for TorchScript. A .pte goes through torch.export.")
    given = _options(flags) | ({"mode": "executorch"} if executorch else {})
    writing = output_options(flags)
    from bundler.exporter.saved import write_verified
    from mobile_runtime.support import load_libraries

    load_libraries(flags["load_library"])
    module, options = _built(factory)
    options |= given
    if "specs" not in options:
        raise click.UsageError("Say what the model takes, as in --input Nx3x224x224.")
    options["allow"] = writing["allow"] = writing["allow"] | parse_allowed(options.get("allow"))
    with warnings.catch_warnings(record=True) as caught, reporting_failure(output, as_json):
        warnings.simplefilter("always", bundler.BundleWarning)
        if weights:
            empty = any(x.is_meta for x in getattr(module, "parameters", list)())
            bundler.load_weights(module, weights, assign=empty)
        exported = bundler.export(module, **options)
        with taking_turns(output):
            added = write_verified(exported, output, writing)
    notes = [str(w.message) for w in caught if issubclass(w.category, bundler.BundleWarning)]
    if not weights:
        notes.append("No --weights were given, so the model has those that the factory gave it.")
    added.notes += notes
    report_addition(output, added, 0, as_json, against="the eager model")


def _options(flags: Mapping[str, Any]) -> dict[str, Any]:
    options = {
        key: flags[key] for key in ("mode", "dtype", "rtol", "atol") if flags[key] is not None
    }
    options |= {"freeze": True} if flags["freeze"] else {}
    options |= {"prune": False} if flags["no_prune"] else {}
    if flags["inputs"] or flags["method"]:
        options["specs"] = {flags["method"] or "forward": list(map(_input_spec, flags["inputs"]))}
    if flags["outputs"]:
        keys = [int(k) if k.isdecimal() else k for k in map(str.strip, flags["outputs"].split(","))]
        options["outputs"] = keys if len(keys) > 1 else keys[0]
    return options


def _input_spec(text: str) -> Any:
    found = re.fullmatch(
        r"(?:(\w+)=)?(?:randn:|randint:)?([^,=]*)((?:,\s*(?:dtype=\w+|(?:low|high)=-?[0-9]+))*)",
        text.strip(),
    )
    sizes = re.split(r"\s*[xX×]\s*", found[2].strip()) if found and found[2].strip() else []
    if not found or not all(re.fullmatch(r"[0-9]+|-1|[N?]|None", size) for size in sizes):
        raise InvalidValueError(
            f"--input cannot be {text!r}. Write it as in Nx3x224x224, or "
            "ids=Nx128,dtype=int64,low=0,high=30000."
        )
    options = dict(re.findall(r"(\w+)=([-\w]+)", found[3]))
    shape = [int(size) if size.isdecimal() else None for size in sizes]
    dtype = options.pop("dtype", "int64" if options else "float32")
    return bundler.InputSpec(shape, dtype, found[1], **{k: int(v) for k, v in options.items()})


def _built(factory: str) -> tuple[Any, dict[str, Any]]:
    import torch

    path, _, name = factory.rpartition(":")
    if not path or not name:
        raise click.UsageError(f"Name the factory as in package.module:build, not {factory!r}.")
    file = Path(path) if path.endswith(".py") else None
    sys.path.insert(0, str(file.parent.absolute()) if file else os.getcwd())

    def explain(error: Exception) -> Error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        where = f"See {last.filename}, line {last.lineno}"
        if last.filename == __file__ or "importlib" in last.filename:
            where = "Check its name, and that it needs no arguments"
        return ModelError(f"{factory} failed ({type(error).__name__}: {error}). {where}.")

    # --json keeps stdout for itself.
    with user_code(explain, keep_ours=True), contextlib.redirect_stdout(sys.stderr):
        made = operator.attrgetter(name)(importlib.import_module(file.stem if file else path))
        made = made if isinstance(made, torch.nn.Module) else made()
    module, options = made if isinstance(made, tuple) and len(made) == 2 else (made, {})
    known = list(inspect.signature(bundler.export).parameters)[1:]
    if not isinstance(options, Mapping):
        raise InvalidTypeError(
            f"{factory} must return a module, or a module and a dict of options."
        )
    for key in options.keys() - set(known):
        raise InvalidValueError(
            f"{factory} gives {key!r}, which is no option. {choices(str(key), known)}"
        )
    return module, dict(options)
