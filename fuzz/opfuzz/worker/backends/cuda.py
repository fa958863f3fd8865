"""CUDA, and ROCm under the same name."""

import os
import shutil
from typing import Any

import torch

from opfuzz._protocol.device_traits import Checker, DeviceTraits
from opfuzz.worker.backends.base import COMPOSITE_KEYS, Backend

_SANITIZER_TOOLS = ("memcheck", "initcheck", "racecheck", "synccheck")


def _sanitizer(tool: str) -> Checker:
    homes = (os.environ.get("CUDA_HOME"), "/usr/local/cuda")
    folders = os.pathsep.join([os.environ.get("PATH", ""), *(f"{h}/bin" for h in homes if h)])
    program = shutil.which("compute-sanitizer", path=folders)
    if program is None:
        return Checker(missing="compute-sanitizer is not on the PATH")
    # Without padding, an overrun into a neighbouring allocation is missed.
    padding = ("--padding", "256") if tool == "memcheck" else ()
    return Checker(
        command=(
            program, "--tool", tool, *padding, "--report-api-errors", "no",
            "--target-processes", "all", "--require-cuda-init", "no", "--print-limit", "0",
            "--show-backtrace", "no",
        ),
        # The caching allocator packs small tensors into one block, inside which nothing is seen.
        environment={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
    )  # fmt: skip


class Cuda(Backend):
    def traits(self) -> DeviceTraits:
        return DeviceTraits(
            type="cuda",
            own_keys=("CUDA", "SparseCUDA", "SparseCsrCUDA", "QuantizedCUDA", "NestedTensorCUDA"),
            borrowed_keys=(*COMPOSITE_KEYS, "CompositeImplicitAutogradNestedTensor"),
            layouts=("sparse", "quantized", "nested", "storage"),
            keeps_spare=True,
            environment={
                "CUDA_LAUNCH_BLOCKING": "1",
                "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # or a mere is_available() spoils forking
                # Or some operators become Triton kernels, which need a C compiler on first use.
                "TORCH_DISABLE_NATIVE_JIT": os.environ.get("TORCH_DISABLE_NATIVE_JIT", "1"),
                # Expandable segments give false alarms under compute-sanitizer.
                "PYTORCH_CUDA_ALLOC_CONF": None,
                "PYTORCH_ALLOC_CONF": None,
            },
            checkers={tool: _sanitizer(tool) for tool in _SANITIZER_TOOLS},
            confirming_checker="memcheck",
            caps_host=False,
            guards_host=False,
            grace_seconds=15,
            default_jobs=2,
        )

    def start(self, memory_bytes: int) -> None:
        index = torch.device(self.device).index or 0
        torch.cuda.set_device(index)
        total = torch.cuda.get_device_properties(index).total_memory
        torch.cuda.set_per_process_memory_fraction(min(1.0, memory_bytes / total), index)
        # These trade precision for speed, and would pass for wrong results.
        torch.backends.cudnn.allow_tf32 = False
        matmul = torch.backends.cuda.matmul
        matmul.allow_tf32 = False
        matmul.allow_fp16_reduced_precision_reduction = False
        matmul.allow_bf16_reduced_precision_reduction = False
        square = torch.ones(2, 2, device=self.device)
        square.mm(square).cpu()  # starts cuBLAS too, while this may still be a spare

    def synchronize(self) -> None:
        # Waiting does not show that a launch has failed. The check of torch's next launch does.
        torch.ones(1, device=self.device)
        torch.cuda.synchronize(self.device)

    def generator(self) -> Any:
        return torch.cuda.default_generators[torch.device(self.device).index or 0]

    def count(self) -> int:
        return int(torch.cuda.device_count())

    def held_bytes(self) -> int:
        return int(torch.cuda.memory_allocated(self.device))

    def hardware(self) -> str:
        return str(torch.cuda.get_device_name(self.device))

    def _try_it(self) -> None:
        is_real = not self.hardware().startswith("cudasim")
        assert is_real, "it is the simulated GPU here; set OPFUZZ_SIMULATE_CUDA=1 to test on that"
        self._try_adding()

    def _try_adding(self) -> None:
        assert (torch.ones(2, device=self.device) + 1).tolist() == [2, 2], "it cannot add"
