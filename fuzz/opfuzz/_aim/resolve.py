"""Turns `--reaching` and `--changed` into what workers watch."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from opfuzz._aim.builder import AimBuilder, Libraries
from opfuzz._aim.changes import Changes
from opfuzz._aim.checkout import Checkout
from opfuzz._aim.globs import Globs
from opfuzz._catalog.operators import NothingToFuzz
from opfuzz._native.libraries import library_at
from opfuzz._protocol.aim import Aim
from opfuzz._protocol.messages import Build
from optriage.base.errors import InputError
from optriage.environment.loads import is_library


def _opened(paths: Iterable[str]) -> Libraries:
    return {path: library for path in paths if (library := library_at(path))}


def _torchs_and_users(build: Build) -> tuple[Libraries, Libraries]:
    torchs = [Path(path) for path in build.libraries if Path(path).name.startswith("libtorch_")]
    torchs += [path.with_stem("libc10") for path in torchs[:1]]
    users = (path for path in build.libraries if Path(path) not in torchs)
    return _opened(map(str, torchs)), _opened(users)


def resolve_aim(build: Build, globs: Sequence[str], ref: str | None) -> Aim | None:
    if not globs and ref is None:
        return None
    builder, (torchs, users) = AimBuilder(), _torchs_and_users(build)
    if not (torchs or users):
        raise InputError("--reaching and --changed need the build's libraries on this machine")
    sources, on_simulator = build.environment.loads.sources, build.traits.profile.simulated
    finder = Globs(torchs | users, on_simulator, not all(map(is_library, sources)))
    for glob in dict.fromkeys(globs):
        if not glob.strip():
            raise InputError("--reaching needs a function's name, or a glob")
        finder.add(glob, builder)
    if ref is not None:
        loaded = (Path(path).parent for path in (*sources, *users) if Path(path).is_absolute())
        checkout = Checkout([Path.cwd(), *loaded], ref)
        files = checkout.changed_files()
        if not files:
            builder.remarks.append(f"Nothing differs between {ref} and the working tree.")
        # An extension's own `add` is not torch's.
        is_torchs = not users or (checkout.top / "aten" / "src" / "ATen").is_dir()
        Changes(checkout, torchs | users if is_torchs else users, on_simulator).add(files, builder)
    aim = builder.aim()
    if not aim.marks:
        raise NothingToFuzz(_why_nothing(aim, ref))
    return aim


def _why_nothing(aim: Aim, ref: str | None) -> str:
    if not aim.goals:
        return " ".join([f"no native function has changed since {ref}.", *aim.remarks])
    first = aim.goals[0]
    return (
        f"no loaded library has code for any changed function, such as {first.name} "
        f"({first.place}); is a --load or a rebuild missing, or is it for another --device?"
    )
