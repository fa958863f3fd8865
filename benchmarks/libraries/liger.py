"""Fuzzes Liger Kernel's Triton kernels, from one valid call of each.

pip install liger-kernel && opfuzz run benchmarks/libraries/liger.py --device cudasim --time 5m
"""

import torch
from liger_kernel import ops

import opfuzz
from opfuzz.strategies import Call

torch.manual_seed(0)
rows, weight, bias = torch.randn(4, 6), torch.randn(6), torch.randn(6)
logs, shares = rows.log_softmax(1), torch.randn(4, 6).softmax(1)
heads, angles = torch.randn(2, 3, 4, 8), torch.randn(1, 4, 8)

harness = opfuzz.Harness(
    seeds=[
        Call(ops.LigerSoftmaxFunction, rows),
        Call(ops.LigerRMSNormFunction, rows, weight, 1e-6),
        Call(ops.LigerLayerNormFunction, rows, weight, bias, 1e-6),
        Call(ops.LigerGroupNormFunction, torch.randn(2, 6, 5), weight, bias, 6, 3, 1e-6),
        Call(ops.LigerSiLUMulFunction, rows, shares),
        Call(ops.LigerGELUMulFunction, rows, shares),
        Call(ops.LigerCrossEntropyFunction, rows, torch.tensor([0, 5, 2, 1]), None),
        Call(ops.LigerKLDivLossFunction, logs, shares),
        Call(ops.LigerTVDLossFunction, logs.exp(), shares),
        Call(ops.LigerRopeFunction, heads, heads + 1, angles.cos(), angles.sin()),
        Call(ops.LigerDyTFunction, rows, torch.ones(1), weight, bias),
        Call(ops.LigerSparsemaxFunction, rows, 1),
    ]
)
