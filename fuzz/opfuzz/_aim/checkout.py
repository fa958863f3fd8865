"""Asks git what differs between a commit and the working tree."""

import functools
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from opfuzz._aim.cpp_source import HEADER_SUFFIXES, SUFFIXES, Definition, definitions_in
from optriage.base.errors import InputError
from optriage.base.log import suppressed
from optriage.base.text import last_line

NATIVE_SUFFIXES = SUFFIXES + HEADER_SUFFIXES


class ChangedFile(NamedTuple):
    path: str  # from the top of the checkout
    old_path: str | None  # None if it is new


def _git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    try:
        command = ["git", "-C", str(folder), *arguments]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise InputError(f"--changed needs git: {error.strerror}") from None


def _complaint(run: subprocess.CompletedProcess[bytes]) -> str:
    lines = run.stderr.decode(errors="replace").splitlines()
    return next((line for line in lines if line.startswith("fatal")), last_line("\n".join(lines)))


class Checkout:
    def __init__(self, folders: Iterable[Path], ref: str) -> None:
        """Takes the first of the folders that lies in a checkout."""
        runs = [_git(folder, "rev-parse", "--show-toplevel") for folder in folders]
        if not (found := next((run for run in runs if not run.returncode), None)):
            raise InputError(f"--changed has to run in a git checkout ({_complaint(runs[0])})")
        self.top = Path(os.fsdecode(found.stdout.removesuffix(b"\n")))
        named = _git(self.top, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        if named.returncode or not named.stdout.strip().isalnum():
            is_shallow = self._ask("rev-parse", "--is-shallow-repository").startswith(b"true")
            hint = "; this clone is shallow, so fetch that commit first" if is_shallow else ""
            raise InputError(f"--changed: {ref!r} names no commit in {self.top}{hint}")
        self._commit = named.stdout.decode().strip()
        self.definitions = functools.cache(lambda path: definitions_in(self.text(path)))

    def _ask(self, *arguments: str) -> bytes:
        run = _git(self.top, *arguments)
        if run.returncode and run.stderr:
            raise InputError(f"git {arguments[0]} failed in {self.top}: {_complaint(run)}")
        return run.stdout

    def _listed(self, *arguments: str) -> list[str]:
        return [os.fsdecode(field) for field in self._ask(*arguments).split(b"\0")[:-1]]

    def changed_files(self) -> list[ChangedFile]:
        """Lists what differs, committed or not, and native source that git does not know yet."""
        options = "--name-status", "--find-renames", "--no-ext-diff", "-z"
        fields, files = iter(self._listed("diff", *options, self._commit, "--")), []
        for status in fields:
            old = next(fields)
            path = next(fields) if status[0] in "RC" else old
            files.append(ChangedFile(path, None if status[0] in "AC" else old))
        untracked = self._listed("ls-files", "--others", "--exclude-standard", "-z")
        return files + [ChangedFile(p, None) for p in untracked if p.endswith(NATIVE_SUFFIXES)]

    def text(self, path: str) -> str:
        """Reads a file of the working tree, which is empty if it has been removed."""
        with suppressed(OSError):
            return (self.top / path).read_bytes().decode(errors="replace")
        return ""

    def old_text(self, file: ChangedFile) -> str:
        if file.old_path is None:
            return ""
        blob = self._ask("cat-file", "blob", f"{self._commit}:{file.old_path}")
        return blob.decode(errors="replace")

    def old_definitions(self, file: ChangedFile) -> list[Definition]:
        return definitions_in(self.old_text(file))

    def files_mentioning(self, word: str) -> list[str]:
        options = "-lzwF", "--untracked", "--no-color"
        return self._listed("grep", *options, "-e", word, "--", *(f"*{s}" for s in NATIVE_SUFFIXES))
