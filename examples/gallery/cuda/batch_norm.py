# native_batch_norm divides by zero in host code if its input has no channels.
# On torch 2.10.0, `opfuzz replay --device cudasim` shows: SIGFPE
import torch

torch.native_batch_norm(torch.zeros(2, 0, device="cuda"), None, None, None, None, True, 0.1, 1e-5)
