"""Says which flag a library has to be built with, for the simulated GPU to run its kernels."""

import ctypes
import os
import re
from collections.abc import Iterable
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from optriage.base.log import suppressed

_OF_OTHERS = re.compile(r"lib(?:torch_|c10|magma|nccl|cu[a-z]|nv[a-zA-Z]|triton)")
# By what `cudasim_kernels_in` answers.
_ADVICE = (
    "the kernels of {}: its CUDA runtime is static; link it with `-cudart shared`",
    "the kernels of {}: it has no PTX; add `-gencode arch=compute_80,code=compute_80`, "
    "or build with TORCH_CUDA_ARCH_LIST=8.0+PTX",
    "lines in the kernels of {}: add `-lineinfo` to nvcc's flags",
)


def has_kernels(path: str) -> bool:
    """Whether it is a user's library with CUDA kernels."""
    if not _OF_OTHERS.match(Path(path).name):
        with suppressed(OSError, ELFError), open(path, "rb") as file:
            return ELFFile(file).get_section_by_name(".nv_fatbin") is not None
    return False


def advice_on(simulator: ctypes.PyDLL, libraries: Iterable[str]) -> tuple[str, ...]:
    """Gives a line for each loaded library that lacks something, to follow "Running without"."""
    states = {
        Path(path).name: simulator.cudasim_kernels_in(os.fsencode(path))
        for path in sorted(filter(has_kernels, libraries))
    }
    return tuple(_ADVICE[state].format(n) for n, state in states.items() if state < len(_ADVICE))
