"""What triage knows of each type of device, without torch."""

import functools

import msgspec
from msgspec.structs import replace

from optriage.base.text import type_of_device

# The `cuda` backend on a simulated GPU that shows no more than a real one.
CUDA_ON_CUDASIM = "cuda_on_cudasim"


class DeviceProfile(msgspec.Struct, frozen=True):
    name: str  # as --device takes it, and as findings store it
    torch_device: str  # what scripts and signatures call it
    simulated: bool = False  # no hardware stands behind its findings
    sees_accesses: bool = False  # it checks each access of a kernel, and goes on after a fault
    built_in: bool = True  # opfuzz has it without a --load of the user's
    shipped_load: str = ""  # a file of native/ops that registers it
    out_of_tree: bool = False  # torch holds no code for it
    has_driver: bool = False  # a process that uses it is neither forked nor capped
    asynchronous: bool = False  # a script has to wait for it
    has_generators: bool = False  # its random operators refuse the CPU's
    error_prefix: str = ""  # starts the errors that it passes on from its runtime
    memory_meter: str = ""  # an expression for the bytes that its tensors hold
    exact_math: tuple[str, ...] = ()  # statements that stop it trading precision for speed

    def waiting_statements(self, for_late_error: bool) -> list[str]:
        """Writes statements that keep a script from ending before the device has met a fault."""
        wait = [f"torch.{self.torch_device}.synchronize()"]
        if for_late_error and self.error_prefix:  # only the next launch shows that one has failed
            return [f"torch.ones(1, device={self.torch_device!r})", *wait]
        if (
            for_late_error and self.out_of_tree
        ):  # either may show it, and it may have no such kernel
            return [*wait, f"torch.ones(1, device={self.torch_device!r})"]
        return wait if for_late_error or self.asynchronous else []


_CUDA = DeviceProfile(
    "cuda",
    "cuda",
    has_driver=True,
    asynchronous=True,
    has_generators=True,
    error_prefix="CUDA error",
    memory_meter="torch.cuda.memory_allocated()",
    exact_math=("torch.backends.cudnn.allow_tf32 = False",),
)


def _private_use(name: str) -> DeviceProfile:
    meter = f"getattr(torch.{name}, 'memory_allocated', int)()"
    return DeviceProfile(
        name, name, built_in=False, out_of_tree=True, has_driver=True, memory_meter=meter
    )


_PROFILES = (
    DeviceProfile("cpu", "cpu"),
    DeviceProfile("meta", "meta"),
    _CUDA,
    replace(_CUDA, name="cudasim", simulated=True, sees_accesses=True, has_driver=False),
    replace(_CUDA, name=CUDA_ON_CUDASIM, simulated=True),
    DeviceProfile(
        "mps",
        "mps",
        has_driver=True,
        asynchronous=True,
        has_generators=True,
        memory_meter="torch.mps.current_allocated_memory()",
    ),
    replace(_private_use("lab"), built_in=True, shipped_load="lab.py", has_driver=False),
)
BUILT_IN_DEVICES = tuple(profile.name for profile in _PROFILES)
GENERATOR_DEVICES = sorted({one.torch_device for one in _PROFILES if one.has_generators})
SHIPPED_LOADS = frozenset(profile.shipped_load for profile in _PROFILES) - {""}


@functools.cache
def profile_of(device: str) -> DeviceProfile:
    """Returns a device's profile, whatever its index. An unknown name is PrivateUse1's."""
    name = type_of_device(device)
    return next((profile for profile in _PROFILES if profile.name == name), _private_use(name))


def torch_device_of(device: str) -> str:
    """Gives `cuda:1` for `cudasim:1`."""
    return profile_of(device).torch_device + device.removeprefix(type_of_device(device))
