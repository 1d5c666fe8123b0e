"""A real sshd and a real adbd, in namespaces of their own: no network, and their own processes."""

import contextlib
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

TOOLS = Path(sys.prefix, "devices")  # filled by .ci/device-tools
# Loaded into adbd. vsock would leave the namespace. The root changes once adbd has its libraries.
CONFINE = """
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
int socket(int family, int type, int protocol) {
  if (family != AF_VSOCK) return syscall(SYS_socket, family, type, protocol);
  errno = EAFNOSUPPORT;
  return -1;
}
__attribute__((constructor)) static void enter_root(void) {
  const char* root = getenv("ADBD_ROOT");
  if (root && (chroot(root) || chdir("/") || setenv("PATH", "/system/bin", 1))) abort();
  unsetenv("LD_PRELOAD");
  unsetenv("LD_LIBRARY_PATH");
}
"""


def wait_until(holds, seconds=60):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)


class Network:
    def __init__(self, folder, holder):
        self.folder, self._holder = folder, holder
        self.environment = {**os.environ, "HOME": str(folder), "ADB_MDNS": "0"}
        self.environment["PATH"] = f"{folder / 'bin'}:{os.environ['PATH']}"

    def popen(self, *command):
        spaces = [
            f"--{kind}=/proc/{self._holder}/ns/{name}"
            for kind, name in (("net", "net"), ("mount", "mnt"), ("pid", "pid_for_children"))
        ]
        arguments = ["nsenter", *spaces, f"--wd={self.folder}", *map(str, command)]
        pipe = subprocess.PIPE
        return subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            text=True,
            env=self.environment,
        )

    def run(self, *command):
        with self.popen(*command) as process:
            stdout, stderr = process.communicate(timeout=300)
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def shell(self, script):
        done = self.run("sh", "-ec", script)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def processes(self, name):
        """The ids, inside this namespace, of the processes that it runs under that name."""
        listing = self.shell("for p in /proc/[0-9]*; do echo ${p#/proc/} $(readlink $p/exe); done")
        return [line.split()[0] for line in listing.splitlines() if line.endswith(f"/{name}")]

    def start_sshd(self):
        here = shlex.quote(str(self.folder))
        (self.folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1\nHostKey {self.folder}/host\nPidFile none\nStrictModes no\n"
            f"AuthorizedKeysFile {self.folder}/key.pub\nPasswordAuthentication no\n"
            "KbdInteractiveAuthentication no\n"
        )
        (self.folder / "ssh_config").write_text(
            f"Host Board\n HostName 127.0.0.1\nHost *\n IdentityFile {self.folder}/key\n"
            f" UserKnownHostsFile {self.folder}/known\n StrictHostKeyChecking accept-new\n"
        )
        (self.folder / "bin").mkdir()
        # ssh finds its configuration through the password file, so $HOME cannot redirect it.
        (self.folder / "bin/ssh").write_text(
            f'#!/bin/sh\nexec /usr/bin/ssh -F {here}/ssh_config "$@"\n'
        )
        self.shell(
            "chmod +x bin/ssh; for k in host key; do ssh-keygen -q -t ed25519 -N '' -f $k; done\n"
            f"mount -t tmpfs none /run; mkdir /run/sshd; /usr/sbin/sshd -f {here}/sshd_config"
        )
        wait_until(lambda: self.run("ssh", "Board", "true").returncode == 0)

    def start_adbd(self, port, wrapper=()):
        """`wrapper` is the start of a command that runs adbd."""
        (self.folder / "confine.c").write_text(CONFINE)
        root = shlex.quote(str(TOOLS / "adbd/usr/lib"))
        self.shell(
            "gcc -shared -fPIC confine.c -o confine.so\n"
            f"{shlex.join(map(str, wrapper))} env ADBD_PORT={port} LD_PRELOAD=$PWD/confine.so "
            f"LD_LIBRARY_PATH=$(echo {root}/*/android) "
            f"{root}/android-sdk/platform-tools/adbd >/dev/null 2>&1 &"
        )
        address = f"127.0.0.1:{port}"
        wait_until(lambda: "connected" in self.run("adb", "connect", address).stdout)
        self.shell(f"adb -s {address} wait-for-device")
        return f"adb:{address}"


@contextlib.contextmanager
def network(folder):
    """Leaving ends the namespace's first process, and the kernel then ends all the others."""
    made = not os.path.isdir("/data")  # where adb keeps files on a phone; only a mount point here
    os.makedirs("/data", exist_ok=True)
    setup = "ip link set lo up; mount -t tmpfs none /data; echo ready; exec sleep infinity"
    spaces = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    with subprocess.Popen(
        ["unshare", *spaces, "sh", "-ec", setup], stdout=subprocess.PIPE
    ) as holder:
        try:
            assert holder.stdout.readline() == b"ready\n", "making namespaces needs root"
            yield Network(folder, holder.pid)
        finally:
            holder.kill()
            if made:
                os.rmdir("/data")
