"""The build that --against names, and the operators that it shares with the one under test."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from opfuzz._catalog.build import describe_build
from opfuzz._catalog.operators import Catalog, NothingToFuzz
from opfuzz._catalog.scope import Scope
from opfuzz._launch.interpreter import Interpreter
from opfuzz._protocol.messages import Build
from optriage.base.errors import CannotFuzz, InputError
from optriage.base.log import suppressed
from optriage.base.text import count
from optriage.case.schema import Operator

_MOST_NAMED = 5


def _form(operator: Operator) -> object:
    """Sums up the calls that it takes. Another default is a difference to be found by running."""
    taken = [(p.name, p.type, p.keyword_only, p.has_default) for p in operator.parameters]
    return None if operator.function else (taken, operator.returns)


def _listed(names: Sequence[str], why: str) -> Iterator[str]:
    if names:
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        shown = ", ".join(sorted(names)[:_MOST_NAMED])
        yield f"Not compared: {count(len(names), 'overload')} {why}: {shown}{more}."


class OtherBuild(NamedTuple):
    python: Interpreter
    build: Build

    @classmethod
    def describe(
        cls,
        python: Interpreter,
        tested: Build,
        code: tuple[str, ...],
        device: str,
        say: Callable[[str], None],
    ) -> "OtherBuild":
        """Describes it with the loads of the `tested` one, or with its own `code` if it has any."""
        loads = replace(tested.environment.loads, sanitizer="")
        try:
            build = describe_build(
                replace(loads, code=code or loads.code), device, None, say, python
            )
        except (InputError, CannotFuzz) as error:
            needs_hint = "cannot load" in str(error) and not code
            hint = "; give its own build with --against-load" if needs_hint else ""
            raise InputError(f"the other build, in {python.path}: {error}{hint}") from None
        traits = replace(build.traits, environment=build.traits.environment | python.environment)
        return cls(python, replace(build, traits=traits))

    def catalog_beside(self, tested: Catalog) -> Catalog:
        """Returns its catalog of the operators that take the same calls as those of `tested`."""
        ours = tested.operators
        shared = (
            o for o in self.build.operators if o.name in ours and _form(o) == _form(ours[o.name])
        )
        # A target's parameters, and the operators of a reference, are worked out only once.
        build = replace(
            self.build, operators=tuple(ours[o.name] if o.function else o for o in shared)
        )
        references = tested.build.environment.loads.references
        return Catalog(build.with_loads(replace(build.environment.loads, references=references)))

    def narrowed(self, scope: Scope) -> tuple[Scope, list[str]]:
        """Leaves out the operators that cannot be compared, and says which they are."""
        whole, shared = Catalog(self.build), self.catalog_beside(scope.catalog).operators
        left_out = [operator.name for operator in scope.operators if operator.name not in shared]
        gone = [
            name for name in self._picked(scope.patterns) if name not in scope.catalog.operators
        ]
        notes = [
            *_listed(
                [n for n in left_out if n not in whole.operators], "only in the build under test"
            ),
            *_listed(gone, "only in the other build"),
            *_listed([n for n in left_out if n in whole.operators], "with another schema"),
        ]
        if len(left_out) == len(scope.operators):
            raise NothingToFuzz(f"no operator is the same in both builds. {' '.join(notes)}"[:-1])
        if self.build.identity == scope.catalog.build.identity:
            notes.append("Both builds have the same torch, libraries and loaded files.")
        kept = [operator for operator in scope.operators if operator.name in shared]
        return scope._replace(operators=kept), notes

    def _picked(self, patterns: Sequence[str]) -> set[str]:
        catalog, names = Catalog(self.build), set[str]()
        for chosen in [[pattern] for pattern in patterns] or [[]]:
            with suppressed(NothingToFuzz):
                names.update(operator.name for operator in catalog.to_fuzz(chosen))
        return names
