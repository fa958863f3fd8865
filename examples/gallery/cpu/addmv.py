# addmv does not broadcast its input if the matrix has no columns, so the result is too short.
# On torch 2.13.0, `python` shows: AssertionError: [1.0]
import torch

result = torch.addmv(torch.ones(1), torch.zeros(2, 0), torch.zeros(0))
assert result.tolist() == [1.0, 1.0], result.tolist()
