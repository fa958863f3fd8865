"""Operators for the audits' rules that mistakes.cpp leaves out, and sound ones that look alike."""

import ctypes
import os
import random

import torch

WITHOUT_SIMD = ("DEFAULT", "NO AVX")  # the second is torch 2.4's name
_library = torch.library.Library("silent", "DEF")


def is_broken():
    return bool(os.environ["OPFUZZ_PLANTED_DEFECTS"])


def operator(schema, kernel, key="CPU"):
    _library.define(schema)
    _library.impl(schema.partition("(")[0], kernel, key)


def own(result):
    """Writes the result behind torch's back, as a native kernel does."""
    source = result.contiguous()
    target = torch.empty_like(source)
    ctypes.memmove(target.data_ptr(), source.data_ptr(), source.nbytes)
    return target


def off_by_one_if(name, condition):
    operator(f"{name}(Tensor x) -> Tensor", lambda x: own(x + (is_broken() and condition())))


off_by_one_if("by_simd", lambda: torch.backends.cpu.get_cpu_capability() not in WITHOUT_SIMD)
off_by_one_if("by_mkldnn", lambda: torch.backends.mkldnn.enabled)
operator(
    "by_mode(Tensor x) -> Tensor",
    lambda x: x + (is_broken() and torch._C._len_torch_dispatch_stack() > 0),
    "CompositeImplicitAutograd",
)


def _halved_out(x, out):
    if is_broken() and x.dim() == 2:
        raise RuntimeError("x has to be a vector")
    return out.resize_(x.shape).copy_(x / (3 if is_broken() else 2))


def _grown(x):
    if is_broken():
        x.untyped_storage().resize_(0)
    raise RuntimeError("x has to be shorter")


operator("halved(Tensor x) -> Tensor", lambda x: x / 2)
operator("halved.out(Tensor x, *, Tensor(a!) out) -> Tensor(a!)", _halved_out)
operator(
    "_foreach_halved(Tensor[] x) -> Tensor[]",
    lambda x: [one / (2 + (is_broken() and number > 0)) for number, one in enumerate(x)],
)
operator("grown(Tensor(a!) x) -> ()", _grown)
operator("cleared(Tensor x) -> Tensor", lambda x: (x if is_broken() else x.clone()).add_(1) * 1)

# These are sound.
operator("midpoint(Tensor a, Tensor b) -> Tensor", lambda a, b: (a + b) // 2)
operator("wrapped_gcd(Tensor a, Tensor b) -> Tensor", torch.gcd)
operator("numbered(Tensor x) -> Tensor", lambda x: own(x + torch.arange(x.size(-1))))
operator("running(Tensor x) -> Tensor", lambda x: own(x.cumsum(0)))
operator("shifted(Tensor x) -> Tensor", lambda x: own(torch.nn.functional.pad(x, (-3, 3))))
operator("noisy(Tensor x) -> Tensor", lambda x: own(x + torch.rand_like(x)))
operator("shaken(Tensor x) -> Tensor", lambda x: own(x + random.random()))
operator("squared_norm(Tensor x) -> Tensor", lambda x: x.norm() ** 2, "CompositeImplicitAutograd")
operator("factor(Tensor x) -> Tensor", torch.linalg.cholesky, "CompositeImplicitAutograd")
operator(
    "rounded(Tensor x) -> Tensor",
    lambda x: x + (x.round() - x).detach(),
    "CompositeImplicitAutograd",
)
operator("in_float32(Tensor x, float gain) -> Tensor", lambda x, g: own((g * x + 4).float().to(x)))
torch.library.register_autograd(
    "silent::in_float32",
    lambda context, gradient: (gradient * context.gain, None),
    setup_context=lambda ctx, inputs, output: setattr(ctx, "gain", inputs[1]),
    lib=_library,
)


def _only_vectors(x):
    torch._check(x.dim() == 1)
    return torch.empty_like(x)


for _name in "trusting", "_trusting":
    operator(f"{_name}(Tensor x) -> Tensor", own)
    _library.impl(_name, _only_vectors, "Meta")
