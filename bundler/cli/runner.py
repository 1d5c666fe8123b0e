"""The command `runner`."""

from pathlib import Path

import click

from bundler.cli.common import (
    Command,
)
from bundler.cli.option_groups import COMMON


@click.group()
def runner() -> None:
    """Build the program that runs models on a device.

    The runner is a small C++ program for phones and boards that have no Python. Once it is built,
    --device adb, ssh://HOST and native use it.

    \b
    Examples:
      model-bundler runner build --arm64
      model-bundler verify model.pte --device adb
    """


@runner.command(
    cls=Command,
    groups={
        COMMON: "--arm64 --engine --output",
        "Custom builds": "--executorch --libtorch --toolchain --define",
    },
)
@click.option(
    "--arm64",
    is_flag=True,
    help="Build for arm64 phones and boards, from the published Linux wheels, with no NDK.",
)
@click.option(
    "--engine",
    multiple=True,
    type=click.Choice(["lite", "executorch"]),
    help="The runtime to include: executorch for .pte, lite for .ptl. Repeat it for both.  "
    "[default: both with --arm64; otherwise those whose folder is given, or all that are "
    "installed]",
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
    """Build the C++ runner with CMake, and print its path.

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
