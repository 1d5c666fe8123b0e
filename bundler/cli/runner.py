"""The command `runner`."""

from pathlib import Path

import click

from bundler.cli.common import (
    Command,
)


@click.group()
def runner() -> None:
    """The native runner, which runs models on devices that have no Python.

    \b
    Example:
      model-bundler runner build
    """


@runner.command(cls=Command)
@click.option(
    "--engine",
    multiple=True,
    type=click.Choice(["lite", "executorch"]),
    help="An engine to build in.  [default: those whose folder is named, or else all installed]",
)
@click.option(
    "--executorch", type=Path, metavar="FOLDER", help="Use this ExecuTorch, not the installed one."
)
@click.option(
    "--libtorch", type=Path, metavar="FOLDER", help="Use this libtorch, not the installed torch."
)
@click.option("--toolchain", type=Path, metavar="FILE", help="A CMake toolchain file.")
@click.option("-D", "--define", multiple=True, metavar="NAME=VALUE", help="A CMake variable.")
@click.option(
    "-o",
    "--output",
    type=Path,
    metavar="FOLDER",
    help="Put the runner here, not in the user's cache.",
)
def build(
    engine: tuple[str, ...],
    executorch: Path | None,
    libtorch: Path | None,
    toolchain: Path | None,
    define: tuple[str, ...],
    output: Path | None,
) -> None:
    """Build the runner with CMake, and print its path.

    \b
    Examples:
      model-bundler runner build
      model-bundler runner build --engine executorch
      model-bundler runner build --libtorch build_android/install -D ANDROID_ABI=arm64-v8a \\
          --toolchain $ANDROID_NDK/build/cmake/android.toolchain.cmake
    """
    from bundler.support.progress import progress_bar
    from mobile_runtime.worker.native.build import build_runner

    with progress_bar(None) as progress:
        progress("Compiling")
        path = build_runner(libtorch, toolchain, output, define, engine, executorch)
    click.echo(path)
