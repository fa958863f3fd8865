"""Writes what a bug report about opfuzz itself needs, as Markdown with nothing personal in it."""

import importlib.metadata
import io
import logging
import mmap
import os
import platform
import re
import resource
import sqlite3
import sys
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path

from opfuzz._workflows.doctor.host import Examination
from opfuzz._workflows.doctor.privacy import anonymous
from optriage.base.atomic_files import write_whole
from optriage.base.errors import InputError
from optriage.base.log import log
from optriage.base.text import count, printable, printable_lines
from optriage.store.reader import Reader

_PACKAGES = ("opfuzz", "torch", "triton", "atheris", "iced-x86", "msgspec", "sqlite-utils", "click")
_LIMITS = ("AS", "DATA", "STACK", "FSIZE", "NOFILE", "NPROC", "CORE", "CPU")
_SYSTEM_LIMITS = (
    Path("/proc/sys/vm/max_map_count"),
    Path("/proc/sys/vm/overcommit_memory"),
    Path("/sys/fs/cgroup/memory.max"),
)
_DRIVER_VERSION = Path("/sys/module/nvidia/version")
_RELEVANT = re.compile(
    r"(?:OPFUZZ|PYTORCH|TORCH|ATEN|CUDA|CUBLAS|HIP|ROCR|MTL|OMP|MKL|LD|DYLD|OBJC|ASAN|GLIBC)_"
    r"|(?i:MALLOC)|PYTHON|(?:CC|CXX|TMPDIR)$"
)
_SECRET = re.compile(r"TOKEN|SECRET|PASS|KEY|AUTH|CREDENTIAL")
# Their values are places, which may be relative and so look like no path.
_PLACE = re.compile(r"(?:PATH|DIR|HOME|CACHE|PREFIX|_DB|_SETTINGS)$")
_MOST_STORED_FAULTS, _SAMPLE_BYTES = 20, 4096


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _value_in(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:  # most systems lack some of these files
        return ""


def _versions(examination: Examination) -> Iterator[str]:
    yield f"Python {platform.python_version()}"
    yield from (f"{package} {_version(package)}" for package in _PACKAGES)
    yield f"SQLite {sqlite3.sqlite_version}"
    if driver := _value_in(_DRIVER_VERSION):
        yield f"NVIDIA's driver {driver}"
    if found := examination.environment:
        yield f"The worker's torch: {found.torch} ({found.torch_commit}), {found.cpu_capability}"


def _machine(examination: Examination) -> Iterator[str]:
    yield f"Platform: {platform.platform()}"
    yield f"Cores: {os.cpu_count()}"
    yield f"Memory: {os.sysconf('SC_PHYS_PAGES') * mmap.PAGESIZE >> 20} MiB"
    yield f"Page size: {mmap.PAGESIZE}"
    if examination.environment and examination.environment.hardware:
        yield f"Device: {examination.environment.hardware}"


def _limits() -> Iterator[str]:
    for name in _LIMITS:
        both = resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))
        soft, hard = ("none" if one == resource.RLIM_INFINITY else one for one in both)
        yield f"RLIMIT_{name}: {soft} (hard: {hard})"
    for path in _SYSTEM_LIMITS:
        if value := _value_in(path):
            yield f"{path.name}: {value}"


def _variables() -> Iterator[str]:
    for name, value in sorted(os.environ.items()):
        if _RELEVANT.match(name):
            if value and (_PLACE.search(name) or "/" in value):
                places = [os.path.abspath(place) for place in value.split(os.pathsep)]
                value = anonymous(os.pathsep.join(places), places)
            yield printable(f"{name}={'<hidden>' if _SECRET.search(name) else value}")


def _stored_faults(db: Path) -> Iterator[str]:
    if not os.path.exists(db):
        yield "There is no database."
        return
    try:
        with Reader.open(db) as store:
            faults = store.stats().own_faults
    except Exception as error:  # a database that opfuzz fails on may be the bug to report
        yield f"It cannot be read: {str(error).replace(str(db), 'the database')}"
        return
    for fault in faults[:_MOST_STORED_FAULTS]:
        yield f"{count(fault.hits, 'time')}: {fault.summary}\n{fault.detail}".strip()
    if rarer := faults[_MOST_STORED_FAULTS:]:
        yield f"And {count(len(rarer), 'rarer one')}."


class Report:
    def __init__(self, path: Path) -> None:
        """Refuses a file that it could not or should not write, and starts to collect the log."""
        if not path.parent.is_dir():
            raise InputError(f"cannot write the report: there is no folder {path.parent}")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(f"cannot write the report to {path}: permission denied")
        if path.is_file():
            with path.open("rb") as file:
                if b"\0" in file.read(_SAMPLE_BYTES):
                    raise InputError(f"--report would replace {path}, which is no text file")
        self.path, self._log = path, io.StringIO()
        handler = logging.StreamHandler(self._log)
        handler.setFormatter(logging.Formatter("%(relativeCreated)6d ms %(levelname)s %(message)s"))
        log.addHandler(handler)
        log.setLevel(min(logging.INFO, log.level or logging.INFO))

    def write(self, examination: Examination, db: Path) -> None:
        """Writes what doctor has learned so far, and the error that is ending it, if one is."""
        error, loads = sys.exception(), examination.loads
        sections: dict[str, Iterable[str]] = {
            "Versions": _versions(examination),
            "Machine": _machine(examination),
            "Limits": _limits(),
            "Environment variables": _variables(),
            "Loaded": loads.sources,
            "Checks": ("{:8}{}: {}".format(*check.row) for check in examination.checks),
            "Why doctor stopped": ["".join(traceback.format_exception(error))] if error else [],
            "Own faults of this run": (f"{f.summary}\n{f.detail}" for f in examination.own_faults),
            "Own faults in the database": _stored_faults(db),
            "Log": [self._log.getvalue()],
        }
        known = [*map(os.path.dirname, loads.sources), os.path.abspath(db.parent)]
        lines = [f"# opfuzz doctor --device {examination.device}"]
        for title, entries in sections.items():
            body = printable_lines(anonymous("\n".join(entries).strip("\n") or "None.", known))
            # Indented, so that nothing in it is read as Markdown.
            lines += ["", f"## {title}", "", *(f"    {line}" for line in body.split("\n"))]
        write_whole(self.path, "\n".join([*lines, ""]).encode())
