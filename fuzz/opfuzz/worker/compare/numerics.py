"""Decides whether two tensors of one shape and dtype differ by more than rounding can explain."""

from typing import Any

import torch

from opfuzz.worker.compare.tolerance import Tolerance
from optriage.evidence.outcome import Difference, Product

# How many times the CPU's own error, and the effect of rounding the inputs, is still allowed.
_SAFETY = 16


def _wide(tensor: Any) -> Any:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def same(first: Any, second: Any) -> Any:
    if not (first.is_floating_point() or first.is_complex()):
        return first == second
    first, second = _wide(first), _wide(second)
    return (first == second) | (first.isnan() & second.isnan())


def identical(first: Any, second: Any) -> bool:
    has_equal = first.element_size() > 1 and first.dtype != torch.complex32
    if has_equal and first.dtype == second.dtype:
        if torch.equal(first, second):
            return True  # most do, and this is one call
        if torch.equal(first, first.clone()):  # no NaN is to blame
            return False
    return first.shape == second.shape and bool(same(first, second).all())


def near(first: Any, second: Any, tolerance: float) -> bool:
    first, second = _wide(first), _wide(second)
    close = (first - second).abs() <= tolerance * (first.abs() + 1)
    return bool(close.all() or (same(first, second) | close).all())


def widened(tensor: Any, noise: float, source: Any) -> Any:
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return tensor
    wide = _wide(tensor).resolve_conj().resolve_neg().contiguous()
    if not noise:
        return wide
    steps = torch.rand(wide.shape, dtype=wide.dtype, generator=source) * 2 - 1
    steps = steps + steps.sgn()
    moved = wide + (wide.abs() + 1e-3) * steps * noise
    return torch.where(wide.isfinite(), moved, wide)


def moved(tensor: Any, noise: float, source: Any) -> Any:
    """Moves it as `widened` does, but in its own dtype."""
    return widened(tensor, noise, source).to(tensor.dtype)


def _at_first(
    what: Any, product: Product, wrong: Any, actual: Any, plain: Any, allowed: Any = None
) -> Difference | None:
    if not wrong.any():
        return None
    index = tuple(wrong.nonzero()[0].tolist())

    def text(tensor: Any) -> str:
        value = tensor[index].item()
        return f"{value:.7g}" if isinstance(value, float | complex) else str(value)

    tolerance = 0.0 if allowed is None else float(allowed[index]) / 2
    return Difference(what, product, text(actual), text(plain), tolerance, index)


def exact_difference(product: Product, actual: Any, plain: Any) -> Difference | None:
    wrong = ~same(actual, plain)
    only_nan = bool((_wide(actual).isnan() | _wide(plain).isnan())[wrong].all())
    return _at_first("nan" if only_nan else "value", product, wrong, actual, plain)


def rough_difference(
    product: Product, rule: Tolerance, actual: Any, plain: Any, precise: Any, *moved: Any
) -> Difference | None:
    """Finds an element that differs by more than rounding explains.

    `plain` is the reference in the same dtype, and `precise` in double precision.

    `moved` are as `precise`, from inputs that were off by a rounding error. They show ties, steps
    and ill-conditioned input.
    """
    ours, theirs, truth = _wide(actual), _wide(plain), _wide(precise)
    others = [theirs, *map(_wide, moved)]
    if rule.nan_counts:
        agreed = torch.stack([other.isnan() == truth.isnan() for other in others]).all(0)
        in_range = ~(truth.isfinite() & (truth.abs() > rule.largest))
        wrong = agreed & in_range & (ours.isnan() != truth.isnan())
        if found := _at_first("nan", product, wrong, actual, plain):
            return found
    doubt = torch.stack([(other - truth).abs() for other in others]).amax(0)
    sound = doubt.isfinite() & (truth.abs() <= rule.largest)
    if not rule.values_count or not (rule.elementwise or sound.all()):
        return None
    if not rule.elementwise:
        doubt = doubt.max().expand(doubt.shape)
    allowed = rule.tolerance * (truth.abs() + 1) + _SAFETY * doubt
    if not rule.tolerance:  # an integer is either settled or at a step
        sound &= doubt == 0
    return _at_first(
        "value", product, sound & ~((ours - truth).abs() <= allowed), actual, plain, allowed
    )
