"""Operators that accept few calls. Each stands for one way to a valid call without a seed."""

import ctypes
import os
import typing

import torch
from torch import Tensor
from torch.library import custom_op

Tensors = typing.List[Tensor]  # noqa: UP006 (torch 2.4 infers no schema from list[Tensor])
_SCHEMES = {"zq7": 1, "wv3": 2}


def _require(holds, message="no"):
    if not holds:
        raise RuntimeError(message)


def _check(holds, condition):
    _require(holds, f"Expected {condition} to be true, but got false.")


def _typed(tensor, dtype):
    names = {torch.int64: "Long", torch.int32: "Int", torch.int16: "Short", torch.uint8: "Byte"}
    names |= {torch.float32: "Float", torch.float64: "Double", torch.float16: "Half"}
    found = names.get(tensor.dtype, "Other")
    _require(tensor.dtype == dtype, f"expected scalar type {names[dtype]} but found {found}")


def _ranked(tensor, rank):
    said = f"TensorAccessor expected {rank} dims but tensor has {tensor.dim()}"
    _require(tensor.dim() == rank, said)


@custom_op("choosy::by_names", mutates_args=())
def by_names(values: Tensor, offsets: Tensor, lengths: Tensor, permute: Tensor) -> None:
    _require(all(t.dim() == 1 and t.dtype == torch.int64 for t in (offsets, lengths, permute)))
    _require(len(lengths) > 1 and sorted(permute.tolist()) == [*range(len(lengths))])
    _require(offsets.tolist() == [0, *lengths.cumsum(0).tolist()])
    _require(values.dim() and offsets[-1] == len(values) > 0)


@custom_op("choosy::unnamed_culprits", mutates_args=())
def unnamed_culprits(a: Tensor, b: Tensor, c: Tensor, d: Tensor, e: Tensor, f: Tensor) -> None:
    dtypes = torch.float32, torch.int64, torch.int64, torch.uint8, torch.int32, torch.float64
    for tensor, dtype, rank in zip((a, b, c, d, e, f), dtypes, (1, 3, 3, 2, 1, 4), strict=True):
        _typed(tensor, dtype)
        _ranked(tensor, rank)


@custom_op("choosy::quoted_conditions", mutates_args=())
def quoted_conditions(bins: Tensor, edge: Tensor, parts: Tensors, k: int, m: int = 0) -> None:
    _check(m == 23, "m == 23")
    _check(len(parts) == 7, "parts.size() == 7")
    _check(edge.dim() == 2 and edge.size(1) == 11, "edges.dim() == 2 && edges.size(1) == 11")
    _check(k > 2, "k > 2")
    _check(bins.numel() == k * 3 + 4, "bins.numel() == k * 3 + 4")


@custom_op("choosy::words_in_code", mutates_args=())
def words_in_code(x: Tensor, scheme: str) -> None:
    _require(scheme in _SCHEMES, f"{scheme} is unknown")


@custom_op("choosy::told_by_fake", mutates_args=())
def told_by_fake(x: Tensor, y: Tensor) -> None:
    _require(x.shape == (13, 21) and y.dtype == torch.uint8)


@told_by_fake.register_fake
def _(x, y):
    _require(x.shape == (13, 21), "x must have the shape [13, 21]")
    _require(y.dtype == torch.uint8, "y must be uint8")


@custom_op("choosy::fake_aborts", mutates_args=())
def fake_aborts(x: Tensor) -> None:
    _require(False)


fake_aborts.register_fake(lambda x: os.abort())


@custom_op("choosy::pack_rows", mutates_args=())
def pack_rows(x: Tensor) -> Tensor:
    return torch.zeros(3, 37, dtype=torch.uint8)


@custom_op("choosy::unpack_rows", mutates_args=())
def unpack_rows(x: Tensor) -> None:
    _require(x.shape == (3, 37) and x.dtype == torch.uint8)


@custom_op("choosy::overruns", mutates_args=())
def overruns(table: Tensor, codes: Tensor, k: int) -> None:
    _check(k == 29, "k == 29")
    _typed(table, torch.float32)
    _typed(codes, torch.uint8)
    for tensor in (table, codes):
        _require(0 < tensor.numel() < 4096 and tensor.is_contiguous())
    for tensor, size in ((table, 2000), (codes, 200)):
        for place in range(0, size, 4):
            ctypes.string_at(tensor.data_ptr() + place, 1)


@custom_op("choosy::never", mutates_args=())
def never(x: Tensor) -> None:
    _require(False, "this needs another device")
