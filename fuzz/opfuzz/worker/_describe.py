"""Exports the installed torch as plain data."""

import importlib.metadata
import mmap
import platform
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace

from opfuzz._device import DeviceTraits
from opfuzz._harness import Harness
from opfuzz._native.symbols import library_at
from opfuzz._protocol import Build
from opfuzz.worker._backends import backend_for
from opfuzz.worker._functions import targets
from opfuzz.worker._loading import load, torchs_late_operators
from opfuzz.worker._public_calls import public_functions
from optriage._case import Value
from optriage._codec import digest
from optriage._dtypes import DTYPES
from optriage._finding import Environment
from optriage._loads import ASAN_OPTIONS, is_sanitizer, sanitizer_preload, source_of
from optriage._log import trace
from optriage._schema import Operator, Parameter, Type, TypeKind, base_name

_KINDS: dict[str, TypeKind] = {
    "TensorType": "tensor",
    "IntType": "int",
    "SymIntType": "int",
    "FloatType": "float",
    "SymFloatType": "float",
    "BoolType": "bool",
    "SymBoolType": "bool",
    "NumberType": "scalar",
    "ComplexType": "complex",
    "StringType": "str",
    "ScalarTypeType": "dtype",
    "LayoutType": "layout",
    "MemoryFormatType": "memory_format",
    "QSchemeType": "qscheme",
    "DeviceObjType": "device",
    "GeneratorType": "generator",
    "StorageType": "storage",
}

_TORCH_SYMBOL = re.compile(rb"\0(?:_ZNK?(?:2at|3c10|5torch)\d|aoti_torch_)")
_SYMBOL_TABLE_BYTES = 32 << 20  # what a library imports is listed near its start


def _type(type_: Any) -> Type:
    kind = type_.kind()
    if kind in ("OptionalType", "ListType"):
        return Type("list" if kind == "ListType" else "optional", _type(type_.getElementType()))
    if kind in _KINDS:
        return Type(_KINDS[kind])
    return Type("object" if kind == "ClassType" else "other", name=str(type_))


def _default(argument: Any, type_: Type) -> Value:
    """None too where torch gives an enum's number, which is of no use for mutating."""
    value = argument.default_value
    if type_.innermost.kind not in ("int", "float", "bool", "scalar", "str"):
        return None
    if isinstance(value, list):
        return tuple(value)
    return value if isinstance(value, bool | int | float | str) else None


def _parameter(argument: Any) -> Parameter:
    type_ = _type(argument.real_type)  # .type calls a dtype or a layout an int
    return Parameter(
        name=argument.name,
        type=type_,
        length=argument.N,
        keyword_only=argument.kwarg_only,
        has_default=argument.has_default_value(),
        default=_default(argument, type_),
        written=bool(argument.alias_info and argument.alias_info.is_write),
    )


def overload(name: str) -> Any:
    namespace, _, rest = name.partition("::")
    base, _, variant = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), base), variant or "default")


def _kernels(name: str, callable_: Any, keys: Sequence[str]) -> tuple[str, ...]:
    """A generated variant only calls the hand-written one, so it runs wherever that does."""
    names = [name]
    if torch.Tag.generated in callable_.tags:
        base = base_name(name).removesuffix("_functional")
        namespace, _, short = base.partition("::")
        packets = (getattr(getattr(torch.ops, namespace), short + end, None) for end in ("", "_"))
        written = [
            getattr(packet, variant).name()
            for packet in filter(None, packets)
            for variant in packet.overloads()
            if torch.Tag.generated not in getattr(packet, variant).tags
        ]
        names = [other for other in written if torch._C._dispatch_has_kernel(other)] or names
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return tuple(key for key in keys if any(has_kernel(other, key) for other in names))


def describe_operator(name: str, keys: Sequence[str] = ()) -> Operator | None:
    """`keys` are the dispatch keys to look for kernels under."""
    try:
        callable_ = overload(name)
    except (AttributeError, RuntimeError) as error:  # a kernel that was registered without a schema
        trace(error)
        return None
    schema = callable_._schema
    return Operator(
        name=name,
        schema=str(schema),
        parameters=tuple(map(_parameter, schema.arguments)),
        returns=tuple(_type(result.real_type) for result in schema.returns),
        kernels=_kernels(name, callable_, keys),
        random=torch.Tag.nondeterministic_seeded in callable_.tags,
    )


def _mapped_libraries() -> set[str]:
    try:
        lines = Path("/proc/self/maps").read_text().splitlines()
    except OSError as error:
        trace(error)
        return set()
    return {line.split(None, 5)[5] for line in lines if " r-xp " in line and "/" in line}


def _works_with_tensors(path: str) -> bool:
    """Tells an extension from the libraries that it merely depends on."""
    if Path(path).name.startswith(("libtorch", "libc10")):
        return False
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
            return _TORCH_SYMBOL.search(image, 0, _SYMBOL_TABLE_BYTES) is not None
    except (OSError, ValueError) as error:
        trace(error)
        return False


def _under_sanitizer(traits: DeviceTraits, path: str) -> DeviceTraits:
    # We name the frames ourselves. Without a limit, one huge size would take seconds to poison.
    options = f"{ASAN_OPTIONS}:symbolize=0:allocator_may_return_null=1:max_allocation_size_mb=64"
    options += ":quarantine_size_mb=16:malloc_context_size=0"
    environment = {"LD_PRELOAD": sanitizer_preload(path), "ASAN_OPTIONS": options}
    return replace(traits, sanitized=True, environment=traits.environment | environment)


def _identity(environment: Environment, libraries: Sequence[str]) -> str:
    keys = sorted(library.key for library in filter(None, map(library_at, libraries)))
    sources = [Path(s) for s in map(source_of, environment.loads) if s.endswith(".py")]
    texts = [source.read_bytes() for source in sources if source.is_file()]
    return digest(ascii((environment.torch, environment.torch_commit, keys, texts)))


def describe(loads: tuple[str, ...], device: str, harness: Harness | str | None = None) -> Build:
    """`harness` may be the path of one."""
    own_names, own_libraries = set(torch._C._dispatch_get_all_op_names()), _mapped_libraries()
    load(loads)
    if harness is None:
        return describe_loaded(loads, own_names, own_libraries, device)
    from opfuzz.worker._harness_file import declare, read_harness

    if isinstance(harness, str):
        before, path = len(torch._C._dispatch_get_all_op_names()), harness
        harness = read_harness(path)
        if len(torch._C._dispatch_get_all_op_names()) > before:  # then workers have to run it too
            loads += (path,)
    more_loads, seeds = declare(harness)
    loads = tuple(dict.fromkeys(loads + more_loads))
    build = describe_loaded(loads, own_names, own_libraries, device)
    return replace(build, harness_patterns=harness.operators, harness_seeds=seeds)


def describe_loaded(
    loads: tuple[str, ...], own_names: set[str], own_libraries: set[str], device: str = "cpu"
) -> Build:
    """This process's torch. `own_names` and `own_libraries` were there before the loads."""
    backend = backend_for(device)
    backend.check()
    traits = backend.traits()
    names, keys = (
        sorted(torch._C._dispatch_get_all_op_names()),
        traits.own_keys + traits.borrowed_keys,
    )
    operators = tuple(operator for name in names if (operator := describe_operator(name, keys)))
    operators += tuple(target.described() for target in targets.values())
    wanted = ("libtorch_cpu.so", f"libtorch_{traits.profile.torch_device}.so")
    libraries = sorted(path for path in own_libraries if Path(path).name in wanted)
    if loads:
        libraries += sorted(filter(_works_with_tensors, _mapped_libraries() - own_libraries))
    if sanitizer := next(filter(is_sanitizer, _mapped_libraries()), None):
        traits, loads = _under_sanitizer(traits, sanitizer), (sanitizer, *loads)
    environment = Environment(
        torch=str(torch.__version__),
        torch_commit=torch.version.git_version,
        python=platform.python_version(),
        platform=platform.platform(),
        cpu_capability=torch.backends.cpu.get_cpu_capability(),
        opfuzz=importlib.metadata.version("opfuzz"),
        loads=loads,
        hardware=backend.hardware(),
    )
    own_names = own_names | torchs_late_operators
    return Build(
        environment,
        operators,
        loaded_operators=tuple(op.name for op in operators if op.name not in own_names),
        dtypes=tuple(name for name in traits.dtypes or DTYPES if hasattr(torch, name)),
        libraries=tuple(libraries),
        traits=traits,
        public=tuple(public_functions()),
        gpus=tuple(name for name in ("cuda", "mps") if getattr(torch.backends, name).is_built()),
        identity=_identity(environment, libraries),
        devices=backend.count(),
    )
