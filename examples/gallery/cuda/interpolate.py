# Bicubic interpolation on CUDA ignores scale_factor if the output has the size of the input.
# On torch 2.10.0, `opfuzz replay --device cudasim` shows: Tensor-likes are not close
import torch
import torch.nn.functional as F

image = torch.arange(4.0).view(1, 1, 2, 2)
on_cpu = F.interpolate(image, scale_factor=1.4, mode="bicubic")
on_cuda = F.interpolate(image.cuda(), scale_factor=1.4, mode="bicubic")
torch.testing.assert_close(on_cuda.cpu(), on_cpu)
