"""Exports the installed torch as plain data."""

import importlib.metadata
import mmap
import platform
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
from msgspec.structs import replace

from opfuzz._native import cudasim, macos
from opfuzz._native.kernel_libraries import advice_on, has_kernels
from opfuzz._native.libraries import library_at
from opfuzz._protocol.device_traits import DeviceTraits
from opfuzz._protocol.messages import Build
from opfuzz.worker.backends import backend_for
from opfuzz.worker.operators.loading import torchs_late_operators
from opfuzz.worker.operators.public_functions import public_api
from opfuzz.worker.operators.schemas import describe_operator
from opfuzz.worker.operators.targets import targets
from optriage.base.log import trace
from optriage.case.codec import digest
from optriage.case.dtypes import DTYPES
from optriage.environment.loads import ASAN_OPTIONS, Loads, is_sanitizer, sanitizer_preload
from optriage.finding.model import Environment

_TORCH_SYMBOL = re.compile(rb"\0_?(?:_ZNK?(?:2at|3c10|5torch)\d|aoti_torch_)")
# An ELF library lists what it imports near its start, and a Mach-O library near its end.
_SYMBOL_TABLE_BYTES = sys.maxsize if sys.platform == "darwin" else 32 << 20


def mapped_libraries() -> set[str]:
    if sys.platform == "darwin":
        return macos.loaded_libraries()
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
    sources = [Path(s) for s in environment.loads.sources if s.endswith(".py")]
    texts = [source.read_bytes() for source in sources if source.is_file()]
    return digest(ascii((environment.torch, environment.torch_commit, keys, texts)))


def describe_loaded(
    loads: Loads, own_names: set[str], own_libraries: set[str], device: str = "cpu"
) -> Build:
    """Describes this process's torch. `own_names` and `own_libraries` predate the loads."""
    backend = backend_for(device)
    backend.check()
    traits = backend.traits()
    names, keys = (
        sorted(torch._C._dispatch_get_all_op_names()),
        traits.own_keys + traits.borrowed_keys,
    )
    operators = tuple(operator for name in names if (operator := describe_operator(name, keys)))
    operators += tuple(target.described() for target in targets.values())
    wanted = ("libtorch_cpu", f"libtorch_{traits.profile.torch_device}")
    libraries = sorted(path for path in own_libraries if Path(path).stem in wanted)
    if loads:
        added = mapped_libraries() - own_libraries
        libraries += sorted(one for one in added if _works_with_tensors(one) or has_kernels(one))
        if simulator := cudasim.loaded():
            traits = replace(traits, unfit_libraries=advice_on(simulator, added))
    if sanitizer := next(filter(is_sanitizer, mapped_libraries()), None):
        traits, loads = _under_sanitizer(traits, sanitizer), replace(loads, sanitizer=sanitizer)
    environment = Environment(
        torch=str(torch.__version__),
        torch_commit=torch.version.git_version,
        python=platform.python_version(),
        platform=platform.platform(),
        cpu_capability=torch.backends.cpu.get_cpu_capability(),
        opfuzz=importlib.metadata.version("opfuzz"),
        load_texts=loads.stored,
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
        public=tuple(public_api()),
        gpus=tuple(name for name in ("cuda", "mps") if getattr(torch.backends, name).is_built()),
        identity=_identity(environment, libraries),
        devices=backend.count(),
    )
