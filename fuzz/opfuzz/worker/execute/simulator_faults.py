"""Decides which of the simulator's reports count against a call."""

import ctypes
from typing import Any, get_args

import torch

from opfuzz.worker.call.caller import Attempt
from opfuzz.worker.call.results import is_dense, products_of
from opfuzz.worker.operators.schemas import has_overlap
from optriage.case.dtypes import DTYPES
from optriage.case.guarantees import (
    breaks_ties_freely,
    depends_on_storage,
    is_workspace,
    leaves_memory_unset,
)
from optriage.case.model import Case, Tensor
from optriage.case.tree import has_alias, tensors
from optriage.evidence.device_reports import read_device_report
from optriage.evidence.outcome import DeviceFault, DeviceReport, Product, Setting

# A call in another setting looks for what only that shows, so other faults keep plain scripts.
_SOUGHT: dict[Setting, frozenset[DeviceFault]] = {
    "": frozenset(get_args(DeviceFault)),
    "side-stream": frozenset({"stream"}),
    "other-device": frozenset({"device"}),
    "reserved": frozenset({"bad-access", "race", "launch"}),
}


def _may_repeat_an_index(tensor: Tensor) -> bool:
    values: Any = tensor.values[: tensor.storage_elements]
    is_whole = DTYPES[tensor.dtype].category == "int" and tensor.numel > 1
    return is_whole and (len(set(values)) < tensor.numel or min(values) < 0)


def _is_callers_race(case: Case, report: DeviceReport) -> bool:
    """Whether the winner is left open, as where arguments overlap or name one element twice."""
    is_of_writes = report.access == "write" and report.at and report.at.relation.endswith("write")
    # Any of several equal elements may win, and the caller's own strides may overlap.
    if is_of_writes and (breaks_ties_freely(case.operator) or depends_on_storage(case.operator)):
        return True
    has_repeats = any(_may_repeat_an_index(tensor) for _, tensor in tensors(case))
    is_global = "global" in report.text
    return is_global and (has_overlap(case) or bool(is_of_writes and has_repeats))


def report_against(case: Case, setting: Setting, text: str) -> DeviceReport | None:
    """Returns the gravest that the operator has to answer for."""
    # An output that is resized may take an input with it.
    sought = _SOUGHT[setting] - ({"uninitialized"} if has_overlap(case) else set())
    report = read_device_report(text, sought)
    if report and report.fault == "race" and _is_callers_race(case, report):
        return read_device_report(text, sought - {"race"})
    return report


def first_undefined(simulator: ctypes.PyDLL, case: Case, attempt: Attempt) -> Product | None:
    """Has the simulator report the first of a call's products that holds undefined bytes."""
    for product, tensor in products_of(case, attempt.result, attempt.arguments).items():
        if not (isinstance(tensor, torch.Tensor) and tensor.is_cuda and is_dense(tensor)):
            continue
        # What lies between the elements of a view is no part of it.
        if not (tensor.is_contiguous() or tensor.nbytes == tensor.untyped_storage().nbytes()):
            continue
        if simulator.cudasim_read(tensor.data_ptr(), tensor.nbytes, None, False) < 1:
            continue
        number = int(product.path[0]) if product.of == "result" and product.path else 0
        is_open = leaves_memory_unset(case.operator) or is_workspace(case.operator, number)
        wanted: Any = case.args.get("output_mask")
        is_unwanted = isinstance(wanted, list | tuple) and not all(wanted[number : number + 1])
        if is_open or is_unwanted or has_alias(case):
            continue
        if simulator.cudasim_check_result(tensor.data_ptr(), tensor.nbytes):
            return product
    return None
