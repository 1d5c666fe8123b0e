"""Reads files as a commit has them, from Git LFS too. The working tree is never touched."""

import hashlib
import os
import posixpath
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import IO

from inflaters.errors import FileAccessError, NotFoundError
from mobile_runtime.support import relative_path

_POINTER = re.compile(rb"version https://git-lfs\S+\s.*?oid sha256:([0-9a-f]{64})", re.DOTALL)
_POINTER_BYTES = 1024  # which no LFS pointer exceeds
# A hook sets the first three for its own folder. The last would leave pointers as they are.
_IGNORED_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_LFS_SKIP_SMUDGE")
_NOT_IGNORED = 1  # the exit status of check-ignore


class Commit:
    """One commit of the repository that `folder` lies in. Files go by their names from its root."""

    def __init__(self, ref: str, folder: Path) -> None:
        self.ref, self.root = ref, folder
        top = self._run("rev-parse", "--show-toplevel")
        if top.returncode:
            raise NotFoundError(
                f"git:{ref} needs a git repository at {folder.absolute()}, but git says: "
                f"{_complaint(top)} Run this in a clone, or name a folder or a file."
            )
        self.root = Path(os.path.realpath(os.fsdecode(top.stdout).rstrip("\n")))
        self.id = self._resolve(ref)
        if not self.id:
            raise NotFoundError(f"The repository has no commit {ref}. {self._how_to_fetch()}")

    @property
    def is_checked_out(self) -> bool:
        return self.id == self._resolve("HEAD")

    @property
    def is_current_branch(self) -> bool:
        names = self._run("rev-parse", "--symbolic-full-name", self.ref, "HEAD").stdout.split()
        return len(names) == 2 and names[0] == names[1]

    def name_of(self, path: Path) -> str:
        """Return a path's name from the repository's root, without following links inside it."""
        whole = Path(os.path.abspath(path))
        for folder in reversed(whole.parents):
            if (real := Path(os.path.realpath(folder))).is_relative_to(self.root):
                return (real / whole.relative_to(folder)).relative_to(self.root).as_posix()
        return relative_path(whole, self.root).as_posix()

    def can_hold(self, path: Path) -> bool:
        """Return whether git could track this path: not ignored, in a submodule, or outside."""
        name = Path(self.name_of(path))
        link = next((x for x in reversed(name.parents) if (self.root / x).is_symlink()), name)
        return all(
            self._run("check-ignore", "--", f"./{x.as_posix()}").returncode == _NOT_IGNORED
            for x in (link, relative_path(os.path.realpath(path), self.root))
        )

    def matching(self, pattern: str, folder: str) -> list[str]:
        """Return the files that match, by their names from `folder`."""
        tree = self._find("tree", folder) if folder else self.id
        if not tree or _is_outside(pattern):
            return []
        nothing = self._text("hash-object", "-t", "tree", "--stdin").strip()
        listing = ("diff-tree", "-r", "-z", "--name-only", nothing, tree)
        return self._text(*listing, "--", f":(glob){pattern}").split("\0")[:-1]

    def copy(self, name: str, target: Path) -> bool:
        """Write a file's content to `target`, or return False if the commit has no such file."""
        if not (blob := self._find("blob", name)):
            return False
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("w+b") as file:
            self._text("cat-file", "blob", blob, into=file)
            file.seek(0)
            head = file.read(_POINTER_BYTES)
        if pointer := _POINTER.match(head):
            self._smudge(name, head, pointer[1].decode(), target)
        return True

    def _find(self, kind: str, name: str) -> str | None:
        """Return the id of the blob or the tree that a name leads to, through any links."""
        if _is_outside(name):
            return None
        asked = os.fsencode(f"{self.id}:{name}\n")
        answer = self._text("cat-file", "--batch-check", "--follow-symlinks", given=asked)
        found = re.match(rf"([0-9a-f]+) {kind} \d+$", answer)
        return found[1] if found else None

    def _smudge(self, name: str, pointer: bytes, digest: str, target: Path) -> None:
        if _sha256(self.root / name) == digest:  # so an unchanged file needs no download
            shutil.copyfile(self.root / name, target)
            return
        unfiltered = ("-c", "lfs.fetchexclude=", "-c", "lfs.fetchinclude=")
        with target.open("wb") as file:
            done = self._run(*unfiltered, "lfs", "smudge", "--", name, given=pointer, into=file)
        if _sha256(target) != digest:
            raise FileAccessError(
                f"{self.ref}:{name} is in Git LFS, which did not give it: {_complaint(done)} "
                f"Install git-lfs, and run `git lfs fetch origin {shlex.quote(self.ref)}`."
            )

    def _resolve(self, ref: str) -> str:
        found = self._run("rev-parse", "--verify", "-q", "--end-of-options", f"{ref}^{{commit}}")
        return "" if found.returncode else found.stdout.decode().strip()

    def _how_to_fetch(self) -> str:
        remote, _, branch = self.ref.partition("/")
        shallow = self._text("rev-parse", "--is-shallow-repository").strip() == "true"
        if branch and remote in self._text("remote").split():
            depth = " --depth=1" if shallow else ""
            refspec = shlex.quote(f"{branch}:refs/remotes/{self.ref}")
            return f"Check its spelling, or run `git fetch{depth} {remote} {refspec}`."
        if shallow:
            return "The clone is shallow: run `git fetch --unshallow`, or check out more history."
        return "Check its spelling, fetch it, or name another, as in git:HEAD."

    def _text(self, *words: str, given: bytes = b"", into: IO[bytes] | None = None) -> str:
        done = self._run(*words, given=given, into=into)
        if done.returncode:
            raise FileAccessError(
                f"git cannot read {self.ref}: {_complaint(done)} Fetch it again, or run `git fsck`."
            )
        return os.fsdecode(done.stdout or b"")

    def _run(
        self, *words: str, given: bytes = b"", into: IO[bytes] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        if not shutil.which("git"):
            raise NotFoundError(f"git:{self.ref} needs git. Install it, or put it on the PATH.")
        return subprocess.run(
            ["git", *words],
            cwd=self.root,
            env={key: value for key, value in os.environ.items() if key not in _IGNORED_VARIABLES},
            input=given,
            stdout=into or subprocess.PIPE,
            stderr=subprocess.PIPE,
        )


def _is_outside(name: str) -> bool:
    return os.path.isabs(name) or posixpath.normpath(name).split("/")[0] == ".."


def _sha256(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    lines = done.stderr.decode(errors="replace").strip().splitlines() or ["no reason given"]
    first = next((line for line in lines if "error" in line.lower()), lines[0])
    return f"{first.rstrip('.')}."
