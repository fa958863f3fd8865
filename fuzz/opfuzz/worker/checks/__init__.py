"""The registry of observers. Each is one file here, and one line below.

An observer looks at tensors for the check of the same name in optriage/checks, which judges.
"""

import torch

from opfuzz._protocol.messages import Setup
from opfuzz.worker.backends import backend_for
from opfuzz.worker.execute.cpu import Executor
from opfuzz.worker.execute.device import DeviceExecutor
from opfuzz.worker.execute.gpu_like import GpuLikeExecutor
from opfuzz.worker.execute.inspector import Inspector
from opfuzz.worker.execute.observer import Observer
from opfuzz.worker.execute.simulated import SimulatedExecutor
from opfuzz.worker.process.journal import Journal
from optriage.base.registry import classes_in

# In the order in which they run: those that only read come before those that make further calls.
OBSERVERS = classes_in(
    __name__,
    Observer,
    "storage",
    "inputs",
    "cpu",
    "reference",
    "uninitialized",
    "contiguous",
    "margins",
    "audits.forms",
    "audits.position",
    "audits.execution",
    "audits.width",
    "audits.contract",
    "audits.decompositions",
    "audits.derivatives",
    "leak",
)


def start_inspector(setup: Setup, journal: Journal, output: int | None) -> Inspector:
    """Starts the device, and returns what runs cases on it with every check that is on."""
    executor, backend = Executor(journal, setup.traits), backend_for(setup.device)
    backend.start(setup.options.memory_bytes)
    if not setup.traits.is_cpu:
        # Or a backward pass runs on a thread of the device's, out of the detectors' sight.
        torch.autograd.set_multithreading_enabled(False)
        kind = DeviceExecutor
        if setup.traits.profile.simulated:
            kind = SimulatedExecutor if setup.traits.profile.sees_accesses else GpuLikeExecutor
        executor = kind(journal, backend, output, setup.traits)
    return Inspector(executor, OBSERVERS, setup.options.checks_off)
