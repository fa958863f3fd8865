"""The CPU, which is also every other device's reference."""

from opfuzz._protocol.device_traits import DeviceTraits
from opfuzz.worker.backends import idle_gpus
from opfuzz.worker.backends.base import COMPOSITE_KEYS, Backend


class Cpu(Backend):
    def traits(self) -> DeviceTraits:
        return DeviceTraits(
            own_keys=(
                "CPU", "SparseCPU", "SparseCsrCPU", "QuantizedCPU", "NestedTensorCPU", "MkldnnCPU",
            ),
            borrowed_keys=(*COMPOSITE_KEYS, "CompositeImplicitAutogradNestedTensor"),
            layouts=("sparse", "quantized", "nested", "mkldnn", "storage", "result"),
            environment=idle_gpus.FORKS_MAY_ASK,
        )  # fmt: skip

    def prepare(self) -> None:
        idle_gpus.hide_cuda()

    def start(self, memory_bytes: int) -> None:
        idle_gpus.hide_cuda()  # a GPU's worker cannot have done that for the CPU's reruns
        idle_gpus.ask_before_calls()
