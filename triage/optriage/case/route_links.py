"""Works out, from one public call and an operator call inside it, which argument became which."""

from collections.abc import Iterator, Mapping

from optriage.case.model import Case, Constant, Place, Route, Tensor, Value
from optriage.case.tree import Path, dense_form, is_whole_argument, walk

_Link = tuple[Place, Place]


def _arguments(case: Case) -> dict[Path, Value]:
    return {path: value for path, value in walk(case) if is_whole_argument(path)}


def _is_named_alike(ours: Path, theirs: Path) -> bool:
    """Whether they are named like `training` and `train`."""
    first, second = str(ours[0]), str(theirs[0])
    return first == second or (min(len(first), len(second)) > 3 and first[:5] == second[:5])


class _Linker:
    def __init__(self, public: Case, inner: Case, shared: Mapping[Path, Path]) -> None:
        self._ours, self._theirs, self._shared = _arguments(public), _arguments(inner), shared
        self.tensors = {p: t for p, value in self._theirs.items() if (t := dense_form(value))}
        self._taken: set[Place] = set()
        self.links: list[_Link] = []

    def _link(self, ours: Place, candidates: list[Place]) -> bool:
        """Links to the first candidate, and to one that is still free if there is one."""
        if candidates:
            theirs = min(candidates, key=self._taken.__contains__)
            self._taken.add(theirs)
            self.links.append((ours, theirs))
        return bool(candidates)

    def _unlinked(self) -> Iterator[tuple[Path, Value]]:
        for path, value in self._ours.items():
            if not any(path[: len(ours)] == ours for ours, _ in self.links):
                yield path, value

    def is_same(self, ours: Path, theirs: Path) -> bool:
        """Whether the operator got that very tensor, or that very list of them."""
        mine, other = self._ours[ours], self._theirs[theirs]
        if isinstance(mine, tuple):
            items = (self.is_same((*ours, n), (*theirs, n)) for n in range(len(mine)))
            return isinstance(other, tuple) and 0 < len(mine) == len(other) and all(items)
        return self._shared.get(theirs) == ours and _form(mine) == _form(other)

    def link_all(self) -> None:
        for path, _ in self._unlinked():
            self._link(path, [theirs for theirs in self._theirs if self.is_same(path, theirs)])
        for path, value in self._unlinked():
            if dense_form(value):
                self._link(path, self._made_like(value))
            else:
                self._link(path, self._equal(path, value))
        for path, value in self._unlinked():
            if isinstance(value, Tensor):
                self._link_parts(path, value)
            elif isinstance(value, Constant):
                self._link(path, self._with_dtype(value.name))
            elif type(value) is int:
                self._link(path, self._with_size(value, []))

    def _made_like(self, value: Value) -> list[Place]:
        """Finds tensors that may have been computed from it, element by element."""
        free = (p for p in self.tensors if p not in self._taken and p not in self._shared)
        return [path for path in free if _form(self._theirs[path]) == _form(value)]

    def _equal(self, ours: Path, value: Value) -> list[Place]:
        def equals(other: Value) -> bool:
            if isinstance(other, tuple) and type(value) is int:  # as for `kernel_size=2`
                return set(other) == {value}
            return repr(other) == repr(value)

        if isinstance(value, tuple) and any(map(dense_form, value)):
            return []
        equal = [path for path, other in self._theirs.items() if equals(other)]
        named: list[Place] = [p for p in equal if _is_named_alike(ours, p) and p[1:] == ours[1:]]
        # Flags, zeros and ones are equal by chance too often.
        is_common = value in (None, 0, 1, ()) and not str(ours[0]).startswith("dim")
        return named or [p for p in equal if not is_common and p not in self._taken]

    def _link_parts(self, ours: Path, tensor: Tensor) -> None:
        views = [path for path in self.tensors if self._shared.get(path) == ours]
        self._link((*ours, "values"), [(*path, "values") for path in views])
        own: list[Place] = [(*path, "dtype") for path in views]
        self._link((*ours, "dtype"), own or self._with_dtype(tensor.dtype)[:1])
        for dim, size in enumerate(tensor.shape):
            self._link((*ours, "shape", dim), self._with_size(size, views))

    def _with_dtype(self, dtype: str) -> list[Place]:
        return [(*path, "dtype") for path, t in self.tensors.items() if t.dtype == dtype]

    def _with_size(self, size: int, views: list[Path]) -> list[Place]:
        """Finds a size in `views`, or else first in what the call has made, such as weights."""
        paths = views or sorted(self.tensors, key=self._shared.__contains__)
        places: list[Place] = [
            (*path, "shape", dim)
            for path in paths
            for dim, other in enumerate(self.tensors[path].shape)
            if other == size
        ]
        numbers = [p for p, other in self._theirs.items() if type(other) is int and other == size]
        return [*places, *numbers] if size > 1 else []


def _form(value: Value) -> object:
    tensor = dense_form(value)
    return tensor and (type(value), tensor.dtype, tensor.shape)


def route_between(public: Case, inner: Case, shared: Mapping[Path, Path]) -> Route:
    """Links two calls. `shared` has the public tensor whose memory each of the operator's uses."""
    linker = _Linker(public, inner, shared)
    linker.link_all()
    passed = [theirs for ours, theirs in linker.links if _is_passed(linker, ours, theirs)]
    direct = all(any(path[: len(one)] == one for one in passed) for path in linker.tensors)
    return Route(tuple(linker.links), direct and bool(passed))


def _is_passed(linker: _Linker, ours: Place, theirs: Place) -> bool:
    return is_whole_argument(ours) and is_whole_argument(theirs) and linker.is_same(ours, theirs)
