# multi_margin_loss indexes rows in 32 bits, and so reads far outside an input past 2^31 elements.
# On torch 2.10.0, `opfuzz replay --device cudasim` shows: invalid global read
import torch
import torch.nn.functional as F

rows = 2**28 + 1
scores = torch.zeros(rows, 8, device="cuda")
F.multi_margin_loss(scores, torch.zeros(rows, dtype=torch.int64, device="cuda"))
