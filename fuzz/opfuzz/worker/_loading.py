"""Brings up torch and the user's libraries."""

import functools
import importlib
import os
import runpy
import sys
import warnings
from typing import Any

import torch

from optriage._errors import InputError
from optriage._script import is_library
from optriage._text import printable


def load(loads: tuple[str, ...]) -> None:
    warnings.simplefilter("ignore")
    # With a thread pool running, a fork hangs.
    torch.set_num_threads(1)
    for name in loads:
        try:
            if is_library(name):
                torch.ops.load_library(name)
            elif name.endswith(".py"):
                run_file(name)
            else:
                importlib.import_module(name)
        except (Exception, SystemExit) as error:
            cause = error.__cause__ or error
            reason = printable(f"{type(cause).__name__}: {cause}".partition("\n")[0])
            raise InputError(f"cannot load {name}: {reason}") from None


@functools.cache  # a torch.library.Library takes its operators with it when it is collected
def run_file(path: str) -> dict[str, Any]:
    """As Python would run it, with its neighbours importable, but not as __main__."""
    sys.path.append(os.path.dirname(path))
    return runpy.run_path(path)
