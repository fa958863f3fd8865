# ctc_loss reads the wrong labels if the concatenated targets are a strided view.
# On torch 2.13.0, `python` shows: AssertionError: the view gives 2.4, and its copy 3.5
import torch
import torch.nn.functional as F

log_probs = torch.tensor([[[0.6, 0.3, 0.1]] * 2]).log()
targets = torch.tensor([1, 1, 2, 2])[::2]  # [1, 2]
view = F.ctc_loss(log_probs, targets, [1, 1], [1, 1], reduction="sum")
copy = F.ctc_loss(log_probs, targets.contiguous(), [1, 1], [1, 1], reduction="sum")
assert view == copy, f"the view gives {view:.1f}, and its copy {copy:.1f}"
