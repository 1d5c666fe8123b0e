"""What all commands share: options that mean the same everywhere, and how they end."""

import io
import os
import signal
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

from bundler.cli.option_groups import grouped
from inflaters.errors import CheckError, Error
from mobile_runtime.support import DEFAULT_TIMEOUT, LIMIT_VARIABLE, access_error
from mobile_runtime.verdicts import BAD_INPUT, CHECK_FAILED
from mobile_runtime.wire import Record

F = TypeVar("F", bound=Callable[..., Any])
R = TypeVar("R", bound=Record)


class Command(click.Command):
    """A subcommand. `groups` maps the titles in its `--help` to the flags that go under them."""

    def __init__(self, *args: Any, groups: Mapping[str, str] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.groups = groups or {}

    def option_groups(self, ctx: click.Context) -> dict[str, list[click.Option]]:
        options = (x for x in self.get_params(ctx) if isinstance(x, click.Option))
        return grouped(options, self.groups)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in self.option_groups(ctx).items():
            with formatter.section(title):
                formatter.write_dl([row for x in options if (row := x.get_help_record(ctx))])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuse a repeated option. click would silently keep the last value."""
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for option in given:
            if given.count(option) > 1 and not option.multiple:
                raise click.UsageError(
                    f"{option.opts[-1]} is given twice, but takes one value.", ctx
                )
        return super().parse_args(ctx, args)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        _clean_up_on_signals()
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # or it warns of its deprecations
        if isinstance(sys.stdout, io.TextIOWrapper):  # a locale may lack the script of a name
            encoding = None if sys.stdout.isatty() else "utf-8"
            sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
        status = BAD_INPUT
        try:
            return super().invoke(ctx)
        except Error as error:
            message, status = str(error), CHECK_FAILED if isinstance(error, CheckError) else status
        except KeyboardInterrupt:
            message = "Interrupted. No file was left half written."
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:  # such as a full disk under the temporary folder
            message = str(access_error("use", error.filename or "a temporary file", error))
        except MemoryError:
            message = "Out of memory. Use smaller samples, or a larger machine."
        click.echo(f"Error: {message}", err=True)
        sys.exit(status)


def _clean_up_on_signals() -> None:
    """Treat SIGTERM and a closed terminal like Ctrl-C, unless they are ignored, as by nohup."""
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _interrupt)


def _interrupt(number: int, frame: object) -> None:
    # A closed terminal sends two, and the second would cut the clean-up short.
    signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def show(result: R, lines: Callable[[R], Iterable[str]], as_json: bool) -> None:
    click.echo(result.to_json() if as_json else "\n".join(lines(result)))


def show_notes(notes: Iterable[str]) -> None:
    from bundler.support.repeats import without_repeats
    from bundler.support.text import printable

    for note in without_repeats(notes):
        click.echo(f"Note: {printable(note)}", err=True)


def _set_limit_factor(ctx: click.Context, param: click.Parameter, factor: int | None) -> None:
    if factor:
        os.environ[LIMIT_VARIABLE] = str(factor)


limit_option = click.option(
    "--limit-factor",
    type=click.IntRange(1),
    metavar="N",
    expose_value=False,
    callback=_set_limit_factor,
    help="Multiply the safety limits, such as 4 GiB of tensors in one sample, by N.",
)


def together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def model_argument(command: F) -> F:
    return click.argument("model", type=click.Path(readable=False))(limit_option(command))


def selection_options(command: F) -> F:
    command = click.option(
        "--sample", metavar="NAME", help="Use only this sample, by name or index."
    )(command)
    return click.option("--method", metavar="NAME", help="Use only this method.")(command)


json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as JSON, and nothing else, on stdout."
)
_timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=DEFAULT_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="Stop if one call of the model takes longer than this.",
)
library_option = click.option(
    "--load-library",
    multiple=True,
    metavar="FILE",
    help="Load custom operators from this shared library. Repeat it for several.",
)
worker_options = together(library_option, _timeout_option)  # for each command that runs the model
samples_option = click.option(
    "--samples",
    metavar="FILE",
    help="Take the samples from this companion file, as written by `add --companion`.",
)
check_option = click.option(
    "--check",
    multiple=True,
    metavar="CHECK",
    help="How to compare outputs, in place of the default numeric tolerance: top1, topk:K, "
    "sqnr:DB, cosine:MIN, mask:SHARE or boxes. OUTPUT=CHECK, as in logits=top1, applies to one "
    "output. Repeat it for several.",
)
allow_option = click.option(
    "--allow",
    multiple=True,
    metavar="KINDS",
    help="Do not fail on these kinds of problem, such as partly-checked,changed-answers. A failure "
    "names the kind to allow.",
)
existing_output_options = together(
    click.option(
        "--record",
        is_flag=True,
        help="If the output file exists with other expected outputs, accept the new ones.",
    ),
    click.option("--replace", is_flag=True, help="If the output file exists, discard its samples."),
)
outliers_option = click.option(
    "--outliers",
    type=float,
    metavar="SHARE",
    help="For integer outputs, the fraction of elements that may differ by more than --atol, such "
    "as 0.01.",
)
tokenizer_option = click.option(
    "--tokenizer",
    metavar="FILE",
    help="The model's tokenizer.json, to convert between text and tokens.",
)
tolerance_options = together(
    click.option(
        "--rtol",
        type=float,
        help="The relative tolerance, as a fraction of an output's L2 norm.  [default: chosen from "
        "the model's precision]",
    ),
    click.option("--atol", type=float, help="The absolute tolerance, per element."),
)
sample_options = together(
    click.option(
        "--method", metavar="NAME", help="The method that the inputs are for.  [default: forward]"
    ),
    click.option("--name", help="A name for the sample."),
    click.option("--note", help="A description of the sample, which `inspect` shows."),
    click.option(
        "--spec",
        type=Path,
        metavar="FILE",
        help="Read samples from this TOML file, to give several at once.",
    ),
    click.option(
        "--chunk",
        type=int,
        metavar="N",
        help="Test a streaming model: cut the first input into chunks of N along its last axis, "
        "and call the model on each.",
    ),
    click.option(
        "--state",
        multiple=True,
        metavar="ARGUMENT=KEY",
        help="Pass part of each call's result to the next call. hidden=1 passes result[1] as the "
        "argument `hidden`.",
    ),
    click.option(
        "--prompt", metavar="TEXT", help="Test a language model: generate tokens from this prompt."
    ),
    tokenizer_option,
    click.option("--chat", is_flag=True, help="Wrap the prompt in the tokenizer's chat template."),
    click.option(
        "--generate",
        type=int,
        metavar="N",
        help="The maximum number of tokens to generate.  [default: 32]",
    ),
)
