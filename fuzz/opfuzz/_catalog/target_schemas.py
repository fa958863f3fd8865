"""Gives a target, which has no schema, the one that its example calls suggest."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from opfuzz._protocol.messages import Build
from optriage.case.dtypes import DTYPES, QUANTIZED_DTYPES
from optriage.case.model import Case, Complex, Constant, Device, Generator, Value
from optriage.case.schema import Operator, Parameter, Type, TypeKind
from optriage.store.reader import Reader

_PLAIN: dict[type, TypeKind] = {
    str: "str",
    Complex: "complex",
    float: "float",
    int: "int",
    bool: "bool",
    Device: "device",
    Generator: "generator",
}  # of several, the first holds the others


def _constant_kind(name: str) -> TypeKind:
    if name in (*DTYPES, *QUANTIZED_DTYPES):
        return "dtype"
    if name.startswith("per_"):
        return "qscheme"
    return "memory_format" if name.endswith("_format") or "channels" in name else "layout"


def _type_of(values: Sequence[Value]) -> Type:
    given = [value for value in values if value is not None]
    if len(given) < len(values):
        return Type("optional", _type_of(given))
    if not given:
        return Type("other", name="unknown")
    if lists := [value for value in given if isinstance(value, tuple)]:
        items = [item for one in lists for item in one]
        return Type("list", _type_of(items) if items else Type("int"))
    if isinstance(given[0], Constant):
        return Type(_constant_kind(given[0].name))
    types = set(map(type, given))
    return Type(next((kind for plain, kind in _PLAIN.items() if plain in types), "tensor"))


def _type_text(type_: Type) -> str:
    if type_.item:
        return _type_text(type_.item) + ("[]" if type_.kind == "list" else "?")
    return {"tensor": "Tensor", "other": "Any"}.get(type_.kind, type_.kind)


def _typed(target: Operator, examples: Sequence[Case]) -> Operator:
    declared = {parameter.name: parameter for parameter in target.parameters}
    for name in (name for case in examples for name in case.args):
        declared.setdefault(name, Parameter(name, Type("other"), keyword_only=True))
    parameters = []
    for name, parameter in declared.items():
        values = [case.args[name] for case in examples if name in case.args]
        may_be_left_out = parameter.keyword_only and len(values) < len(examples)
        if parameter.default is not None:
            values.append(parameter.default)
        if parameter.type.kind == "optional":
            values.append(None)
        if values or parameter.has_default:
            has_default = parameter.has_default or may_be_left_out
            parameters.append(replace(parameter, type=_type_of(values), has_default=has_default))
    schema = f"{target.name}({', '.join(f'{_type_text(p.type)} {p.name}' for p in parameters)})"
    return replace(target, schema=schema, parameters=tuple(parameters), kernels=("Python",))


def targets_of(build: Build) -> list[str]:
    return [operator.name for operator in build.operators if operator.function]


def stored_examples(store: Reader, build: Build) -> list[Case]:
    return [
        case
        for name in targets_of(build)
        for case in store.accepted_calls(name) or [s.finding.case for s in store.findings_of(name)]
    ]


def with_examples(build: Build, cases: Iterable[Case]) -> Build:
    examples: dict[str, list[Case]] = {name: [] for name in targets_of(build)}
    if examples:
        for case in cases:
            examples.get(case.operator, []).append(case)
    operators = (
        _typed(o, examples[o.name]) if examples.get(o.name) else o for o in build.operators
    )
    return replace(build, operators=tuple(operators))
