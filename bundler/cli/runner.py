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
    "--arm64",
    is_flag=True,
    help="Build for arm64 phones and boards, from the published Linux wheels, with no NDK.",
)
@click.option(
    "--engine",
    multiple=True,
    type=click.Choice(["lite", "executorch"]),
    help="An engine to build in.  [default: both with --arm64; else those whose folder is "
    "named, or all that are installed]",
)
@click.option(
    "--executorch",
    type=Path,
    metavar="FOLDER",
    help="Use this ExecuTorch: an unpacked wheel, or an installed static build.",
)
@click.option(
    "--libtorch",
    type=Path,
    metavar="FOLDER",
    help="Use this libtorch: an unpacked wheel or AAR, or an installed build.",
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
    arm64: bool,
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
      model-bundler runner build --arm64
      model-bundler runner build --arm64 --engine executorch
      model-bundler runner build --executorch cmake-out-android -D ANDROID_PLATFORM=26 \\
          --toolchain $ANDROID_NDK/build/cmake/android.toolchain.cmake
    """
    from bundler.support.progress import progress_bar
    from mobile_runtime.worker.native import build_runner

    with progress_bar(None) as progress:
        path = build_runner(
            libtorch, toolchain, output, define, engine, executorch, arm64=arm64, progress=progress
        )
    click.echo(path)
