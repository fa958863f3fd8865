"""Finds another Python, and lends it what a worker needs, so that it has to have only torch."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

from optriage.base.errors import InputError
from optriage.base.text import last_line, printable

_OLDEST, _MOST_SECONDS = [3, 11], 60
_OWN, _BORROWED = ("opfuzz", "optriage"), ("msgspec", "elftools")
_PROBE = """\
import importlib.util, json, sys, sysconfig
names = [name for name in sys.argv[1:] if importlib.util.find_spec(name)]
print(json.dumps([sys.version_info[:2], sysconfig.get_config_var("SOABI"), names]))"""
# Both ends of the socket have to be one opfuzz, so an editable one there is set aside.
_WORKER = """\
import runpy, sys
sys.path.insert(0, sys.argv.pop(1))
sys.meta_path[:] = [one for one in sys.meta_path if "opfuzz" not in type(one).__module__]
runpy.run_module("opfuzz.worker", run_name="__main__")"""


class Interpreter(NamedTuple):
    path: str = sys.executable
    lent: str = ""  # the folder with the packages that it borrows

    @property
    def worker_command(self) -> list[str]:
        return [self.path, *(["-c", _WORKER, self.lent] if self.lent else ["-m", "opfuzz.worker"])]

    @property
    def environment(self) -> dict[str, str]:
        """What lets the programs that it starts borrow too."""
        entries = filter(None, (self.lent, os.environ.get("PYTHONPATH")))
        return {"PYTHONPATH": os.pathsep.join(entries)} if self.lent else {}


THIS_PYTHON = Interpreter()


def find_interpreter(path: str) -> str:
    """Locates an interpreter without following links, since an environment's is one."""
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if found is None:
        raise InputError(f"no Python at {path}; give an interpreter or an environment's folder")
    return os.path.abspath(found)


def _probe(python: str, folder: Path) -> tuple[list[int], str, set[str]]:
    """Returns its version, the kind of extension modules that it takes, and what it has."""
    try:
        run = subprocess.run(
            [python, "-c", _PROBE, "torch", *_BORROWED],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_MOST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"{python} gave no answer in {_MOST_SECONDS} s") from None
    except OSError as error:
        raise InputError(f"{python} cannot be started: {error.strerror}") from None
    try:
        version, abi, names = json.loads(last_line(run.stdout))
        return [*map(int, version)], str(abi), set(names)
    except (ValueError, TypeError):
        said = printable(last_line(run.stderr))
        raise InputError(f"{python} is no working Python" + (said and f": {said}")) from None


def _link(source: str, target: str) -> None:
    if not os.path.lexists(target):
        os.symlink(source, target)


def borrowing_interpreter(path: str, folder: Path) -> Interpreter:
    """Checks an interpreter, and fills an empty `folder` for it. Its own files stay as they are."""
    python = find_interpreter(path)
    version, abi, present = _probe(python, folder)
    if "torch" not in present:
        raise InputError(f"{python} has no torch")
    if version < _OLDEST:
        raise InputError(f"{python} is Python {version[0]}.{version[1]}, and opfuzz needs 3.11")
    if "msgspec" not in present and abi != sysconfig.get_config_var("SOABI"):
        raise InputError(
            f"{python} is another version of Python, so it needs its own msgspec: "
            f"{python} -m pip install msgspec"
        )
    for name in (*_OWN, *(name for name in _BORROWED if name not in present)):
        # An editable install keeps its built files apart from its source.
        for part in importlib.import_module(name).__path__:
            shutil.copytree(part, folder / name, copy_function=_link, dirs_exist_ok=True)
    release = importlib.metadata.version("opfuzz")
    (record := folder / f"opfuzz-{release}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: opfuzz\nVersion: {release}\n")
    return Interpreter(python, str(folder))
