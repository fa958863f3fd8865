"""Keeps the machine's GPUs out of the calls on another device.

A process's first backward pass asks each GPU driver for its devices. That can take seconds, and
would fall into a call that is timed and guarded.
"""

import functools
import os

import torch

# On a Mac that question goes to Objective-C, which otherwise aborts in the fork of a process that
# has had a second thread. It reads this only when a process starts.
FORKS_MAY_ASK: dict[str, str | None] = {"OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES"}


def hide_cuda() -> None:
    """Asks the driver once for all forks. With no device to see, it is safe to fork after that.

    Call it after the loads, which may need to see a GPU to build themselves.
    """
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    _count_cuda_devices()


@functools.cache
def _count_cuda_devices() -> None:
    if torch.backends.cuda.is_built():
        torch._C._cuda_getDeviceCount()  # torch keeps the answer


def ask_before_calls() -> None:
    """Asks what is left to ask, in the process that is to make calls."""
    _count_cuda_devices()
    # Metal cannot be hidden. Autograd starts a thread for it, and then refuses to work in a fork.
    if torch.backends.mps.is_built():
        result = torch.ones(1, requires_grad=True).clone()
        torch.autograd.Variable._execution_engine.run_backward(  # as call/caller.py does
            (result,), (torch.ones(1),), False, False, (), True, True
        )
