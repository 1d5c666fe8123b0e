"""The public surface: as lines to hold later releases to, and as docs/reference.md.

python -m tests.surface > docs/reference.md
"""

import inspect
from itertools import takewhile

import click
import msgspec

import bundler
import inflaters
import mobile_runtime
from bundler.api.inspect import Inspection
from bundler.cli import main
from bundler.diagnosis.records import Diagnosis
from bundler.gate import config as gate_config
from bundler.gate.records import Gate
from bundler.size import baselines, config, records
from bundler.sources import options, pictures, sound, spec, tables, templates, tokens
from mobile_runtime.api import load
from mobile_runtime.verdicts import KINDS
from mobile_runtime.wire import results

MODULES = (
    bundler,
    bundler.size,
    bundler.bundled_inputs,
    inflaters,
    inflaters.recipes,
    mobile_runtime,
)
CLASSES = (
    *("Sample", "InputSpec", "InflatableArg", "RuntimeLimits"),
    *("Call", "Generation", "Result", "Scenario", "Stream"),
)
REPORTS = {
    "inspect": Inspection,
    "verify": results.Verification,
    "bench": results.Benchmark,
    "several models": results.Batch,
    "compare": results.Comparison,
    "several candidates": results.Candidates,
    "size": records.SizeReport,
    "baseline": baselines.Baseline,
    "gate": Gate,
    "diagnose": Diagnosis,
}
TABLES = {"gate": gate_config._GateTable, "budget": config._BudgetTable}


def functions():
    for module in MODULES:
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)


def parameters(value):
    plain = inspect.isfunction(value) or (inspect.isclass(value) and value.__name__ in CLASSES)
    return list(inspect.signature(value).parameters.values()) if plain else None


def commands(group=main, prefix=""):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def fields(kind, path):
    if isinstance(kind, msgspec.inspect.StructType):
        yield from [f"{path}.{kind.tag_field}"] * bool(kind.tag_field)
        for field in kind.fields:
            yield f"{path}.{field.encode_name}"
            yield from fields(field.type, f"{path}.{field.encode_name}")
    for inner in (
        *getattr(kind, "types", ()),
        getattr(kind, "item_type", None),
        getattr(kind, "value_type", None),
    ):
        if inner is not None:
            yield from fields(inner, path)


def keys(table):
    return [field.encode_name for field in msgspec.structs.fields(table)]


def lines():
    for name, value in [*functions(), ("loaded.inputs", load.LoadedModel.inputs)]:
        yield name
        for position, own in enumerate(parameters(value) or ()):
            yield f"{name}({own.name})"
            if own.kind is own.POSITIONAL_OR_KEYWORD:
                yield f"{name}({own.name}) is number {position}"
            if own.default is not own.empty:
                yield f"{name}({own.name}) is optional"
    for name, command in commands():
        for option in command.params:
            for flag in (*option.opts, *option.secondary_opts):
                yield f"{name} {flag}"
                yield from (f"{name} {flag} {word}" for word in getattr(option.type, "choices", ()))
    for name, kind in REPORTS.items():
        yield from fields(msgspec.inspect.type_info(kind), f"JSON of {name}")
    for name, kind in TABLES.items():
        yield from (f"key of a {name}: {key}" for key in keys(kind))
    yield from (f"kind of reason: {kind}" for kind in KINDS)
    for module in (config, options, pictures, sound, spec, tables, templates, tokens):
        for kind in vars(module).values():
            if inspect.isclass(kind) and issubclass(kind, msgspec.Struct):
                topic = module.__name__.rpartition(".")[2]
                yield from (
                    f"key of {topic}: {f.encode_name}" for f in msgspec.structs.fields(kind)
                )


def _cell(text):
    return " ".join(text.split()).replace("|", "\\|")


def reference():
    page = [
        "# Reference",
        "",
        "Every public function, flag and JSON field. [Look-up tables](lookup.md) has the options",
        "of inputs and the keys of specs and gates. `python -m tests.surface` writes this page.",
    ]
    page += ["", "## Python", "", "| name | does |", "|---|---|"]
    for name, value in functions():
        if parameters(value) is not None:
            bare = [
                p.replace(
                    annotation=p.empty,
                    default=... if callable(p.default) and p.default is not p.empty else p.default,
                )
                for p in parameters(value)
            ]
            name += str(inspect.Signature(bare)).replace("Ellipsis", "...")
        elif not inspect.isclass(value):
            continue
        page.append(f"| `{name}` | {_cell(inspect.getdoc(value).partition(chr(10) * 2)[0])} |")
    for name, command in commands():
        context = click.Context(command, help_option_names=["-h", "--help"])
        usage = " ".join(command.collect_usage_pieces(context)[1:])
        page += ["", f"## `{f'model-bundler {name} {usage}'.strip()}`", ""]
        # Click marks examples with a backspace.
        prose = takewhile(lambda paragraph: "\b" not in paragraph, command.help.split("\n\n"))
        page += [_cell(" ".join(prose)), "", "| option | meaning |", "|---|---|"]
        for title, group in command.option_groups(context).items():
            page.append(f"| **{title}** | |")
            for record in filter(None, (option.get_help_record(context) for option in group)):
                page.append(f"| `{_cell(record[0])}` | {_cell(record[1])} |")
    page += ["", "## pyproject.toml", "", "| table | keys |", "|---|---|"]
    for name, kind in TABLES.items():
        page.append(f"| `[[tool.model-bundler.{name}]]` | {', '.join(keys(kind))} |")
    page += [
        "",
        "## JSON",
        "",
        "`add`, `export` and `convert` give that of `inspect`, for their file.",
    ]
    page += ["", "| of | fields |", "|---|---|"]
    for name, kind in REPORTS.items():
        paths = [path[1:] for path in fields(msgspec.inspect.type_info(kind), "")]
        for parent in dict.fromkeys(path.rpartition(".")[0] for path in paths):
            own = [path.rpartition(".")[2] for path in paths if path.rpartition(".")[0] == parent]
            # The sides of a comparison are results of bench, and a batch holds whole results.
            whole = kind is results.Batch and parent.startswith("models")
            whole |= kind is results.Candidates and parent.startswith("comparisons")
            whole |= parent.startswith("other_data")
            inner = ("verification", "size", "comparison", "benchmark")
            whole |= kind is Gate and parent.startswith(tuple(f"models.{x}" for x in inner))
            if not whole and not parent.startswith(("results.old", "results.new")):
                page.append(f"| {name}{f': `{parent}`' * bool(parent)} | {', '.join(own)} |")
    return "\n".join([*page, ""])


if __name__ == "__main__":
    print(reference(), end="")
