"""Builds the libc.so with which Android's libraries load, unchanged, into a desktop JVM."""

import re
import subprocess
from pathlib import Path

SOURCE = Path(__file__).with_name("bionic.c")
DATA = ("__sF", "stdout", "stderr")  # which bionic.c exports itself


def build_libc(libraries, compiler, folder):
    listing = subprocess.check_output(["readelf", "--dyn-syms", "--wide", *libraries], text=True)
    imports = dict(re.findall(r" UND (\w+)@(LIBC\w*)", listing))
    source = SOURCE.read_text()
    own = re.findall(r"\bown_(\w+)\(", source)
    for name, version in imports.items():
        if name not in DATA:
            source += f"{'REPLACE' if name in own else 'FORWARD'}({name}, {version})\n"
    folder.mkdir()
    (folder / "libc.c").write_text(source)
    (folder / "versions").write_text("".join(f"{x} {{}};" for x in set(imports.values())))
    flags = ["-shared", "-fPIC", "-Wl,-z,defs,-z,now,-soname,libc.so,--version-script,versions"]
    subprocess.run([compiler, *flags, "libc.c", "-lm", "-o", "libc.so"], cwd=folder, check=True)
    for name in ("libm.so", "libdl.so", "liblog.so", "libandroid.so"):
        (folder / name).symlink_to("libc.so")
