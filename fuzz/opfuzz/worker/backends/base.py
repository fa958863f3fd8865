"""The interface of a backend. `opfuzz doctor` checks one against it."""

import abc
from typing import Any

import torch

from opfuzz._protocol.device_traits import DeviceTraits
from optriage.base.errors import CannotFuzz
from optriage.base.log import suppressed
from optriage.environment.devices import torch_device_of
from optriage.evidence.error_messages import gist

COMPOSITE_KEYS = (
    "CompositeImplicitAutograd",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
)


class Backend(abc.ABC):
    def __init__(self, device: str) -> None:
        self.name, self.device = device, torch_device_of(device)

    @abc.abstractmethod
    def traits(self) -> DeviceTraits:
        """Describes the device, without starting it."""

    def prepare(self) -> None:  # noqa: B027
        """Sets up what all children share, without starting the device."""

    def prepare_for_users_code(self, has_python: bool) -> None:  # noqa: B027
        """Sets up what only a user's operators and scripts need, before they are loaded."""

    def start(self, memory_bytes: int) -> None:  # noqa: B027
        """Starts the device in a process that is to run cases, and caps its memory."""

    def synchronize(self) -> None:  # noqa: B027
        """Waits for all queued work, and raises any error that it met."""

    def generator(self) -> Any:
        """Returns the started device's default generator, if it has one of its own."""
        return None

    def hardware(self) -> str:
        return ""

    def count(self) -> int:
        """Counts the devices of its type that this process can see."""
        return 1

    def held_bytes(self) -> int:
        """Measures the device memory that tensors hold, without what is only cached."""
        return 0

    def has_grown(self) -> bool:
        """Whether the process holds so much that it should give way to a fresh one."""
        return False

    def is_lost(self) -> bool:
        """Whether an error has left the device unusable. Any further work raises a sticky one."""
        with suppressed(RuntimeError):  # the call may have left a late one that passes
            self.synchronize()
        try:
            torch.ones(1).to(self.device)
            self.synchronize()
        except RuntimeError:
            return True
        return False

    def check(self) -> None:
        """Starts the device and has it work, since one can claim to be available and not be."""
        try:
            self._try_it()
            self.synchronize()
        except (RuntimeError, AssertionError, TypeError) as error:
            raise CannotFuzz(
                f"device {self.name} is not available to torch {torch.__version__}: "
                f"{gist(str(error))[:160]}"
            ) from None

    def _try_it(self) -> None:
        sent = torch.arange(4.0)
        assert torch.equal(sent.to(self.device).cpu(), sent), "it loses what is copied to it"
