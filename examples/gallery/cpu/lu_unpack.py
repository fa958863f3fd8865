# lu_unpack reads past the end of its pivots if there are fewer of them than rows.
# On torch 2.13.0, `opfuzz replay` shows: unpack_pivots_cpu_kernel
import torch

torch.lu_unpack(torch.zeros(2, 2), torch.ones(1, dtype=torch.int32))
