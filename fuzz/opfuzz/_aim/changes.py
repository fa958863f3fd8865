"""Finds the functions that differ between a commit and the working tree, for `--changed`."""

import ast
import os
from collections import Counter, defaultdict
from collections.abc import Iterator

from opfuzz._aim.builder import AimBuilder, Libraries
from opfuzz._aim.checkout import NATIVE_SUFFIXES, ChangedFile, Checkout
from opfuzz._aim.cpp_source import Definition
from opfuzz._aim.locating import Locator
from opfuzz._protocol.aim import Goal
from optriage.base.log import suppressed
from optriage.base.text import listed

_NOT_NATIVE = "Not followed, since only C++, CUDA and, on cudasim, Triton kernels are"
_OUTSIDE = "Not followed, since the change is outside any function"
_COMMENTS = "Only comments or spacing changed in"
_REMOVED = "Removed, so there is nothing to reach"
_UNUSED = "Not followed, since no function of the loaded libraries is seen to use it"


def _triton_kernels(source: str) -> dict[str, ast.FunctionDef]:
    with suppressed(SyntaxError, ValueError, RecursionError):
        functions = (one for one in ast.walk(ast.parse(source)) if isinstance(one, ast.FunctionDef))
        return {
            function.name: function
            for function in functions
            if any(ast.unparse(one).startswith("triton.jit") for one in function.decorator_list)
        }
    return {}


def _with_callers(name: str, kernels: dict[str, ast.FunctionDef]) -> list[str]:
    names = [name]
    for callee in names:
        for caller, function in kernels.items():
            mentioned = (node.id for node in ast.walk(function) if isinstance(node, ast.Name))
            if caller not in names and callee in mentioned:
                names.append(caller)
    return names


class Changes:
    def __init__(self, checkout: Checkout, libraries: Libraries, on_simulator: bool) -> None:
        self._checkout, self._libraries, self._on_simulator = checkout, libraries, on_simulator
        self._left_out: dict[str, list[str]] = defaultdict(list)  # by reason

    def add(self, files: list[ChangedFile], builder: AimBuilder) -> None:
        native = [file for file in files if file.path.endswith(NATIVE_SUFFIXES)]
        changed = [(file.path, one) for file in native for one in self._changed_in(file)]
        paths = sorted({path for path, _ in changed})
        locator = Locator(self._checkout, self._libraries, paths)
        for path, definition in changed:
            self._add_native(path, definition, locator, builder)
        for file in (file for file in files if file not in native):
            if not (self._on_simulator and self._add_triton(file, builder)):
                self._left_out[_NOT_NATIVE].append(file.path)
        builder.remarks += [f"{why}: {listed(names)}." for why, names in self._left_out.items()]
        if newer := [path for path in paths if self._is_newer_than_the_build(path)]:
            builder.remarks.append(
                f"Newer than the libraries, which may need a rebuild: {listed(newer)}."
            )

    def _changed_in(self, file: ChangedFile) -> Iterator[Definition]:
        """Compares by tokens, so that moving a function, or editing a comment, changes none."""
        old, new = self._checkout.old_definitions(file), self._checkout.definitions(file.path)
        before, after = (Counter((d.name, d.tokens) for d in side) for side in (old, new))
        names = {definition.name for definition in new}
        if before == after:
            self._left_out[_COMMENTS].append(file.path)
        elif (
            file.old_path
            and new
            and any(not name for name, _ in (before - after) + (after - before))
        ):
            self._left_out[_OUTSIDE].append(file.path)
        gone = dict.fromkeys(one.name for one in old if one.name and one.name not in names)
        if gone:
            self._left_out[_REMOVED] += gone
        # Where an overload or a branch of an #if has gone, those that stay get its calls.
        thinned = Counter(one.name for one in old) - Counter(one.name for one in new)
        for one in new:
            if one.name and ((one.name, one.tokens) not in before or one.name in thinned):
                yield one

    def _add_native(
        self, path: str, definition: Definition, locator: Locator, builder: AimBuilder
    ) -> None:
        own = locator.locate(path, definition)
        stand_ins = locator.stand_ins(path, own)
        is_launched = self._on_simulator and "__global__" in definition.tokens
        if not (definition.is_function or stand_ins):
            self._left_out[_UNUSED].append(f"{definition.name} ({path})")
            return
        builder.goals.append(Goal(definition.name, f"{path}:{definition.first_line}"))
        for one in (own,) if is_launched else (own, *stand_ins):
            name = one.definition.name
            is_kernel = self._on_simulator and "__global__" in one.definition.tokens
            if one.sites or is_kernel:
                builder.mark(name, one.sites, one is not own, name if is_kernel else "")

    def _add_triton(self, file: ChangedFile, builder: AimBuilder) -> bool:
        """Adds the changed Triton kernels of a Python file. False if it has none."""
        if not file.path.endswith(".py"):
            return False
        before = {*map(ast.dump, _triton_kernels(self._checkout.old_text(file)).values())}
        kernels = _triton_kernels(self._checkout.text(file.path))
        changed = [kernel for kernel in kernels.values() if ast.dump(kernel) not in before]
        for kernel in changed:
            builder.goals.append(Goal(kernel.name, f"{file.path}:{kernel.lineno}"))
            for name in _with_callers(kernel.name, kernels):
                builder.mark(name, (), name != kernel.name, name)
        return bool(changed)

    def _is_newer_than_the_build(self, path: str) -> bool:
        with suppressed(OSError):
            built = max(map(os.path.getmtime, self._libraries), default=0)
            return os.path.getmtime(self._checkout.top / path) > built
        return False
