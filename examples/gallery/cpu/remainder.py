# remainder gives NaN in its vectorized loop where the quotient overflows, and is right elsewhere.
# On torch 2.13.0, `python` shows: AssertionError: the first is nan
import torch

result = torch.remainder(torch.full([255], 1e30), 1e-10)
assert result[0] == result[-1], f"the first is {result[0]}, and the last {result[-1]}"
