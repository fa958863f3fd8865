# The backward pass of pdist reads through a null pointer if there are no rows.
# On torch 2.13.0, `python` shows: SIGSEGV
import torch
import torch.nn.functional as F

F.pdist(torch.zeros(0, 1, requires_grad=True), p=1.0).sum().backward()
