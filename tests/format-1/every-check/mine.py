"""The operators in Python that this folder's database and baseline are about."""

import torch

library = {name: torch.library.Library(name, "DEF") for name in ("mine", "yours")}


def define(name, function):
    def checked(x):
        is_matrix = x.layout == torch.strided and not x.is_nested and x.dim() == 2
        if not is_matrix or x.dtype not in (torch.float32, torch.float64):
            raise ValueError("x has to be a dense matrix of float32 or float64")
        return function(x.resolve_neg())

    namespace, short = name.split("::")
    library[namespace].define(f"{short}(Tensor x) -> Tensor")
    library[namespace].impl(short, checked, "CPU")


def add_as_stored(x):
    is_dense = x.t().is_contiguous()
    return (x.as_strided(x.shape, (x.shape[1], 1)) if is_dense else x).contiguous() + 1


def refuse(x):
    if len(x) > 2:
        raise RuntimeError("unsupported")
    return x.clone()


def twice(x):
    return x * 2


for namespace in library:
    define(f"{namespace}::add", add_as_stored)
    define(f"{namespace}::refuse", refuse)
define("mine::twice", lambda x: x * 3)
