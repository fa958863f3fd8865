"""The operators of a build, and the ones that a user's patterns pick."""

import difflib
import functools
import importlib.resources
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from opfuzz._catalog.exclusions import why_not_called
from opfuzz._catalog.gate import Gate
from opfuzz._protocol.messages import Build
from optriage.base.errors import InputError
from optriage.case.public_spellings import PublicApi
from optriage.case.route_book import RouteBook
from optriage.case.schema import Operator, base_name, catalog_spelling, is_named_by

# Left out unless asked for. prims are written in Python on top of aten, whose faults they repeat;
# the others are torch's test fixtures and the internals of its compilers.
_NOT_BY_DEFAULT = re.compile(r"(prims|_test|static_runtime|export|_native|inductor)::|aten::_test_")


@functools.cache
def _shipped_routes() -> RouteBook:
    file = importlib.resources.files("opfuzz") / "_corpus" / "routes.jsonl"
    return RouteBook(file.read_text(encoding="utf-8").splitlines())


class NothingToFuzz(InputError):
    """No operator that can be called was picked."""


class Catalog:
    def __init__(self, build: Build) -> None:
        self.build = build
        self.operators = {operator.name: operator for operator in build.operators}

    def why_not_called(self, operator: Operator) -> str | None:
        return why_not_called(operator, self.build.traits.type)

    @functools.cached_property
    def favoured_names(self) -> frozenset[str]:
        """The operators with a kernel of the device's own. The rest is mostly the CPU's code."""
        traits = self.build.traits
        own = set(() if traits.is_cpu else traits.own_keys)
        return frozenset(
            name for name, op in self.operators.items() if own.intersection(op.kernels)
        )

    @functools.cached_property
    def callable_names(self) -> frozenset[str]:
        return frozenset(name for name, op in self.operators.items() if not why_not_called(op))

    @functools.cached_property
    def public(self) -> PublicApi:
        operators = map(self.operators.__getitem__, sorted(self.callable_names))
        return PublicApi(self.build.public, operators, _shipped_routes())

    @functools.cached_property
    def gate(self) -> Gate:
        """The gate for these operators, and for the public functions by which triage calls them."""
        return Gate(map(self.operators.__getitem__, self.callable_names), self.public.functions)

    @functools.cached_property
    def users_names(self) -> frozenset[str]:
        return frozenset(self.build.loaded_operators)

    def matching(self, patterns: Sequence[str]) -> list[Operator]:
        """Raises InputError for a pattern that matches nothing."""
        names: set[str] = set()
        for pattern in patterns:
            wanted = catalog_spelling(pattern)
            found = [name for name in self.operators if is_named_by(wanted, name)]
            if "::" not in wanted:
                found = [name for name in found if not _NOT_BY_DEFAULT.match(name)] or found
            if not found:
                raise NothingToFuzz(f"no operator matches {pattern!r}{self._suggestion(wanted)}")
            names.update(found)
        return [operator for name, operator in self.operators.items() if name in names]

    def _suggestion(self, pattern: str) -> str:
        namespace, _, rest = pattern.rpartition("::")
        # Where namespaces share a name, aten's comes last and wins.
        bases = sorted(map(base_name, self.operators), key=lambda name: name.startswith("aten::"))
        known = {name.partition("::")[2]: name for name in bases}
        short = base_name(rest).strip("*")
        if "." in rest and short in known:
            near = [name for name in self.operators if base_name(name) == known[short]][:6]
        else:
            near = [known[name] for name in difflib.get_close_matches(short, known, 3, 0.7)]
        if namespace and not any(fnmatchcase(n, f"{namespace}::*") for n in self.operators):
            return f"; nothing is registered under {namespace}:: (is a --load missing?)"
        return f"; did you mean {', '.join(near)}?" if near else "; `opfuzz ops` lists them"

    def to_fuzz(self, patterns: Sequence[str]) -> list[Operator]:
        """Picks the operators that match. With no pattern, the loaded ones, or else torch's own."""
        if patterns:
            picked = self.matching(patterns)
        elif self.build.environment.loads and (
            self.build.traits.is_cpu or self.build.loaded_operators
        ):
            picked = [self.operators[name] for name in self.build.loaded_operators]
        else:
            picked = [op for op in self.operators.values() if not _NOT_BY_DEFAULT.match(op.name)]
        if not picked:
            raise NothingToFuzz(
                "--load registered no operator. For a plain function, such as a pybind one, use "
                "--target MODULE:FUNCTION; for torch's own operators, add --ops"
            )
        callable_ones = [operator for operator in picked if operator.name in self.callable_names]
        if not callable_ones:
            first = picked[0]
            raise NothingToFuzz(f"{first.name} is never called: it {self.why_not_called(first)}")
        return callable_ones
