"""The pytest plugin of `opfuzz replay --device cudasim`: a kernel's fault fails its own test."""

from collections.abc import Generator
from typing import Any

import pytest

from opfuzz._native import cudasim
from opfuzz.worker.backends.cudasim import Cudasim
from optriage.evidence.outcome import Detectors


def pytest_configure() -> None:
    if cudasim.loaded():  # it may be a process that pytest-xdist has started
        Cudasim("cudasim").prepare_for_users_code(has_python=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, Any, Any]:
    report = yield
    simulator = cudasim.loaded()
    if simulator is None:
        return report
    status = simulator.cudasim_status().contents
    if status.events & (cudasim.FAULT | cudasim.HAZARD | cudasim.REFUSED_LAUNCH) and report.passed:
        report.outcome = "failed"
        report.longrepr = "A kernel faulted on the simulated GPU. Its report is in the stderr."
    elif reason := cudasim.why_unchecked(status.events, status.why_void, report.failed):
        report.outcome = "skipped"
        report.longrepr = (*report.location[:2], f"it could not be checked: {reason}")
    simulator.cudasim_begin_call(cudasim.NO_BUDGET, Detectors().poison)
    return report
