"""What all commands share: options that mean the same everywhere, and how they end."""

import io
import os
import signal
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

from inflaters.errors import CheckError, Error
from mobile_runtime.support import DEFAULT_TIMEOUT, LIMIT_VARIABLE, access_error
from mobile_runtime.verdicts import BAD_INPUT, CHECK_FAILED
from mobile_runtime.wire import Record

F = TypeVar("F", bound=Callable[..., Any])
R = TypeVar("R", bound=Record)


class Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuse a repeated option, of which click would keep the last without a word."""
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
    """End as on Ctrl-C when asked to, or when the terminal closes, unless under nohup."""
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
    help="Multiply the limits on a bundle's size by N.",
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
    command = click.option("--sample", help="Use only this sample, by name or index.")(command)
    return click.option("--method", help="Use only this method.")(command)


json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
_timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=DEFAULT_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="Give up on a call that takes longer.",
)
library_option = click.option(
    "--load-library", multiple=True, metavar="FILE", help="Load custom operators from this library."
)
worker_options = together(library_option, _timeout_option)  # for each command that runs the model
samples_option = click.option(
    "--samples", metavar="FILE", help="Take the samples from this companion file."
)
check_option = click.option(
    "--check",
    multiple=True,
    metavar="CHECK",
    help="Judge outputs by top1, topk:K, sqnr:DB, cosine:MIN, mask:SHARE or boxes. "
    "PATH=CHECK is for one output. Repeat it for several.",
)
allow_option = click.option(
    "--allow",
    multiple=True,
    metavar="KINDS",
    help="Let these kinds of reason pass, such as partly-checked,changed-answers.",
)
existing_output_options = together(
    click.option("--record", is_flag=True, help="Accept other answers than the output has."),
    click.option("--replace", is_flag=True, help="Drop the samples that the output has."),
)
outliers_option = click.option(
    "--outliers", type=float, metavar="SHARE", help="The share of integers that may differ by more."
)
tokenizer_option = click.option(
    "--tokenizer", metavar="FILE", help="The model's tokenizer.json, for tokens as text."
)
tolerance_options = together(
    click.option("--rtol", type=float, help="The tolerance, as a share of an output's norm."),
    click.option("--atol", type=float, help="The tolerance for each element."),
)
sample_options = together(
    click.option("--method", help="The method that the inputs are for.  [default: forward]"),
    click.option("--name", help="A name for the sample."),
    click.option("--note", help="A note for people."),
    click.option("--spec", type=Path, metavar="FILE", help="A TOML file of samples."),
    click.option("--chunk", type=int, metavar="N", help="Stream the first input, in chunks of N."),
    click.option(
        "--state",
        multiple=True,
        metavar="ARGUMENT=KEY",
        help="Feed this part of each result back to that argument.",
    ),
    click.option("--prompt", metavar="TEXT", help="Generate tokens from this prompt."),
    tokenizer_option,
    click.option("--chat", is_flag=True, help="Put the prompt into the tokenizer's chat template."),
    click.option(
        "--generate", type=int, metavar="N", help="The most tokens to generate.  [default: 32]"
    ),
)
