# With max_norm, two blocks rescale the same row at once if two sequences share a token.
# On torch 2.10.0, `opfuzz replay --device cudasim` shows: race: global
import torch
import torch.nn.functional as F

tokens = torch.tensor([[0, 1], [0, 1]], device="cuda")
F.embedding(tokens, torch.ones(2, 4, device="cuda"), max_norm=1.0)
