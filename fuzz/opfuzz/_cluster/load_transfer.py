"""Takes loads to a machine that shares no disk with the supervisor."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from opfuzz._catalog.build import shipped_file
from opfuzz._cluster.messages import LoadFiles
from optriage.base.errors import InputError
from optriage.environment.loads import Loads, is_sanitizer

_MOST_BYTES = 512 << 20


def own_operators() -> str:
    return os.path.dirname(shipped_file("lab.py"))


def _files_of(source: Path) -> Iterator[Path]:
    """Lists the files of a load: itself, a package's folder, or such as mine.cpython-311.so."""
    if source.is_file():
        yield source
        return
    top = source.name.partition(".")[0]
    found = [*source.parent.glob(f"{top}.*"), *(source.parent / top).rglob("*")]
    yield from (file for file in found if file.is_file() and "__pycache__" not in file.parts)


def files_to_send(loads: Loads) -> list[LoadFiles]:
    """Packs the loads for other machines, except installed modules, which they need installed."""
    files = []
    for source in map(Path, loads.sources):
        ours = str(source.parent) == own_operators() or is_sanitizer(str(source))
        if source.is_absolute() and not ours:
            found = list(_files_of(source))
            if sum(file.stat().st_size for file in found) > _MOST_BYTES:
                raise InputError(f"{source} is too large to send; install it on the workers")
            contents = {str(file.relative_to(source.parent)): file.read_bytes() for file in found}
            files.append(LoadFiles(str(source), contents))
    return files


def _is_in_place(load_files: LoadFiles) -> bool:
    folder = Path(load_files.source).parent
    try:
        return all((folder / name).read_bytes() == data for name, data in load_files.files.items())
    except OSError:
        return False


class PathMap:
    """Where the supervisor's loads are on this machine."""

    def __init__(self, files: Iterable[LoadFiles], their_operators: str, scratch: Path) -> None:
        self._here = {their_operators: own_operators()}
        files = list(files)
        # Loads of one folder stay together, as one may import another.
        moved = {os.path.dirname(one.source) for one in files if not _is_in_place(one)}
        self._here |= {name: str(scratch / f"load-{n}") for n, name in enumerate(sorted(moved))}
        for load_files in files:
            folder = os.path.dirname(load_files.source)
            if folder in moved:
                for name, data in load_files.files.items():
                    file = Path(self._here[folder], name)
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(data)

    def loads_here(self, loads: Loads) -> Loads:
        return loads.with_sources(partial(_moved, self._here))

    def loads_there(self, loads: Loads) -> Loads:
        there = {here: there for there, here in self._here.items()}
        return loads.with_sources(partial(_moved, there))

    def script_here(self, script: str, loads_there: Loads) -> str:
        for source in loads_there.sources:
            here = _moved(self._here, source)
            for old, new in ((source, here), map(os.path.dirname, (source, here))):
                script = script.replace(repr(old), repr(new))
        return script


def _moved(folders: dict[str, str], source: str) -> str:
    folder, name = os.path.split(source)
    return os.path.join(folders[folder], name) if folder in folders else source
