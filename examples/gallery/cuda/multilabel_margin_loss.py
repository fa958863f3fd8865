# The backward kernel of multilabel_margin_loss lacks a barrier, so its threads race.
# On torch 2.10.0, `opfuzz replay --device cudasim` shows: race: global
import torch
import torch.nn.functional as F

scores = torch.zeros(2, device="cuda", requires_grad=True)
F.multilabel_margin_loss(scores, torch.tensor([1, -1], device="cuda")).backward()
