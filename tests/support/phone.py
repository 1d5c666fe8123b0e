"""An arm64 phone for adb: the real adbd, in a root with Android's shell and no libc at all."""

import shutil
import subprocess

from tests.support.network import TOOLS
from tests.support.paths import ROOT

# The kernel hands arm64 programs to qemu. Since Linux 6.7 a user namespace has rules of its own for
# that, so the machine's are left alone.
_MAGIC = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
_MASK = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"
_EMULATE = 'mount -t binfmt_misc none rules; printf %s "$0" > "$PWD/rules/register"; exec "$@"'
_PROPERTIES = "case $1 in ro.product.model) echo Stand-in;; *) exit 1;; esac"


def start_phone(net, port):
    """Return the device's name, and the folder that is its root."""
    subprocess.run(["bash", ROOT / ".ci/phone-tools", TOOLS], check=True)
    tools, root = TOOLS / "phone", net.folder / "phone"
    programs = root / "system/bin"
    for folder in ("system/bin", "data/local/tmp", "dev", "proc", "sys/devices/system/cpu"):
        (root / folder).mkdir(parents=True)
    (root / "bin").symlink_to("system/bin")
    shutil.copy(tools / "mksh", programs / "sh")
    shutil.copy(tools / "busybox", programs)
    for name, script in (("uname", "echo aarch64"), ("getprop", _PROPERTIES)):
        (programs / name).write_text(f"#!/system/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    for name in subprocess.check_output([tools / "busybox", "--list"], text=True).split():
        if not (programs / name).exists():
            (programs / name).symlink_to("busybox")
    for name in ("possible", "present"):
        shutil.copyfile(f"/sys/devices/system/cpu/{name}", root / "sys/devices/system/cpu" / name)
    net.shell(
        "mkdir rules; mount -t proc none phone/proc\n"
        "for x in null urandom; do touch phone/dev/$x; mount --bind /dev/$x phone/dev/$x; done"
    )
    rule = f":arm64:M::{_MAGIC}:{_MASK}:{tools / 'qemu-aarch64-static'}:F"
    apart = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec", _EMULATE, rule]
    return net.start_adbd(port, [*apart, "env", f"ADBD_ROOT={root}"]), root
