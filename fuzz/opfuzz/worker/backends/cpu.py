"""The CPU, which is also every other device's reference."""

from opfuzz._protocol.device_traits import DeviceTraits
from opfuzz.worker.backends.base import COMPOSITE_KEYS, Backend


class Cpu(Backend):
    def traits(self) -> DeviceTraits:
        return DeviceTraits(
            own_keys=(
                "CPU", "SparseCPU", "SparseCsrCPU", "QuantizedCPU", "NestedTensorCPU", "MkldnnCPU",
            ),
            borrowed_keys=(*COMPOSITE_KEYS, "CompositeImplicitAutogradNestedTensor"),
            layouts=("sparse", "quantized", "nested", "mkldnn", "storage", "result"),
        )  # fmt: skip
