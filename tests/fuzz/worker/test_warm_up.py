import torch

from opfuzz.worker.operators.loading import may_run_python
from opfuzz.worker.process.time_limits import WarmUp


def test_only_a_kernel_in_python_is_given_the_time_to_start_a_compiler():
    native, python = "_test::leaky_relu", "warm::same"
    with torch.library._scoped_library("warm", "DEF") as library:
        library.define("same(Tensor x) -> Tensor")
        library.impl("same", torch.empty_like, "Meta")
        assert not may_run_python(python)
        library.impl("same", torch.clone, "CPU")
        warm_up = WarmUp({native, python}, may_run_python)
        assert [warm_up.allowance(name, is_fair=True) for name in (native, python)] == [5, 60]
