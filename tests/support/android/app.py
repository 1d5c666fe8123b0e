"""An Android app without a phone: the real libexecutorch.so, under a desktop JVM.

.ci/android-tools fetches the parts. `stand_ins/` has the classes of fbjni and Android around it.
"""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.android.bionic import build_libc
from tests.support.commands import run
from tests.support.network import TOOLS

ANDROID = TOOLS / "android"
API = ANDROID / "sdk/usr/share/java/com.android.android-23.jar"
DX = ANDROID / "sdk/usr/share/java/com.android.dx.jar"
EXECUTORCH = ANDROID / "executorch/classes.jar"
KOTLINC = ANDROID / "kotlin/libexec/kotlin/bin/kotlinc"
JUNIT = [Path("/usr/share/java/junit4.jar"), Path("/usr/share/java/hamcrest.jar")]
JSON = Path("/usr/share/java/com.android.json.jar")  # Android's own org.json
STAND_INS = Path(__file__).with_name("stand_ins")
COMPILERS = {"x86_64": "gcc", "arm64-v8a": "aarch64-linux-gnu-gcc"}
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]


def native_library(abi):
    return ANDROID / "executorch" / abi / "libexecutorch.so"


def joined(*paths):
    return os.pathsep.join(map(str, paths))


def tool(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def javac(sources, classes, *flags):
    tool("javac", *(f"-J{flag}" for flag in QUICK_START), *flags, "-d", classes, *sources)


@dataclass(frozen=True)
class Report:
    outcomes: dict  # "passed", "failed" or "skipped", and JUnit's message, by the model's name
    operators: list
    backends: list
    folder: Path

    def status(self, model):
        return self.outcomes[model][0]

    def message(self, model):
        return self.outcomes[model][1]

    def path(self, model):
        return self.folder / "external/model-bundler" / f"{model}.json"

    def result(self, model):
        return json.loads(self.path(model).read_text())


class App:
    """What `model-bundler java` writes, compiled against Android's API and nothing of the JDK."""

    def __init__(self, folder):
        self.folder = folder
        self.library, self.test, self._around = (folder / x for x in ("library", "test", "around"))
        (folder / "src/main").mkdir(parents=True)
        run("java", folder)
        javac(STAND_INS.glob("*.java"), self._around, "-cp", joined(EXECUTORCH, JSON, *JUNIT))
        strict = ["-source", "8", "-target", "8", "-bootclasspath", API, "-Xlint:all", "-Werror"]
        javac(folder.glob("src/main/**/*.java"), self.library, *strict, "-cp", EXECUTORCH)
        needed = joined(self.library, self._around, *JUNIT)  # of which only androidx is not hidden
        javac(folder.glob("src/androidTest/**/*.java"), self.test, *strict, "-cp", needed)
        self.classes = [self.library, self.test, self._around, EXECUTORCH, JSON, *JUNIT]

    def java(self, abi="x86_64"):
        """Return the start of a command that runs a JVM in which ExecuTorch loads."""
        libraries, libc = native_library(abi).parent, self.folder / f"libc-{abi}"
        if not libc.exists():
            build_libc(libraries.glob("*.so"), COMPILERS[abi], libc)
        search = f"LD_LIBRARY_PATH={joined(libc, libraries)}"
        if abi == "x86_64":
            return ["env", search, "java", *QUICK_START]
        root = ANDROID / "arm64"
        program = root / "usr/lib/jvm/java-17-openjdk-arm64/bin/java"
        return ["qemu-aarch64", "-cpu", "cortex-a76", "-L", root, "-E", search, program, "-Xint"]

    def instrument(self, folder, assets, abi="x86_64", **arguments):
        """Run the instrumented test in `folder`, with these files among the app's assets."""
        for asset in assets:
            (folder / "src/main/assets").mkdir(parents=True, exist_ok=True)
            shutil.copy(asset, folder / "src/main/assets")
        given = [f"-Dargument.{name}={value}" for name, value in arguments.items()]
        tool(*self.java(abi), *given, "-cp", joined(*self.classes), "Main", cwd=folder)
        return Report(**json.loads((folder / "report.json").read_text()), folder=folder)
