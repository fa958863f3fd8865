"""Changes of a size, a rank or a list's length. None empties anything, which hides any fault."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any

from msgspec.structs import replace

from optriage.base.text import count
from optriage.case.arguments import Shaped, shaped_arguments
from optriage.case.model import Case, Value
from optriage.case.tree import path_text, with_value
from optriage.explain.fixes.candidate import FailingCall, Fix, fix, joint_fix, value_text
from optriage.explain.fixes.variations import with_varied_values
from optriage.finding.cause import Change

_LARGEST_SIZE = 4096
_FURTHER_SIZES = (2, 3, 4, 8, 16, 64)
_ROUND_SIZES = (2, 4, 8, 16, 64)
_MOST_LIKENESSES = 6


def _sizes(failing: FailingCall) -> list[int]:
    sizes = {size for tensor in failing.tensors for size in tensor.shape}
    sizes |= {value for _, value in failing.integers}
    return sorted(size for size in sizes if 0 < size <= _LARGEST_SIZE)


def _outgrown(
    failing: FailingCall, tensor: Shaped, filled: tuple[int, ...], case: Case
) -> Case | None:
    """Lengthens its peers where it was empty. If that fails too, it was only too short."""
    peers = [other for other in failing.others(tensor) if other.shape == filled]
    longer = tuple(new + (not old) for old, new in zip(tensor.shape, filled, strict=False))
    if not peers or len(filled) != len(tensor.shape):
        return None
    for peer in peers:
        case = peer.reshaped(case, longer)
    return case


def empty_tensors(failing: FailingCall) -> Iterator[Fix]:
    empty = [tensor for tensor in failing.tensors if 0 in tensor.shape]
    for tensor in empty:
        filled = (
            tuple(old or size for old in tensor.shape) for size in (1, *_sizes(failing), 2, 4)
        )
        borrowed = (other.shape for other in failing.others(tensor) if 0 not in other.shape)
        for shape in (*filled, *borrowed):
            clause = f"has shape {list(shape)} and not {list(tensor.shape)}"
            tried = fix("empty tensor", tensor.path, clause, tensor.reshaped(failing.case, shape))
            control = _outgrown(failing, tensor, shape, tried.case)
            yield tried._replace(control=control, otherwise="shapes disagree")
    for size in (1, 2):
        case = failing.case
        for tensor in empty:
            case = tensor.reshaped(case, tuple(old or size for old in tensor.shape))
        yield from joint_fix("empty tensor", [t.path for t in empty], "are not empty", case)


def _likenesses(
    failing: FailingCall, tensor: Shaped, dim: int
) -> dict[int, list[tuple[str, Case]]]:
    """Maps each size that another argument states to where, and to the call with both larger."""
    found = defaultdict(list)

    def add(size: int, place: str, grown: Case) -> None:
        if 0 < size <= 1 << 21 and size != tensor.shape[dim]:
            both = tensor.reshaped(grown, tensor.with_size(dim, size + 1))
            found[size].append((f", like {place}", both))

    for other in failing.others(tensor):
        for at, size in enumerate(other.shape):
            place = f"dimension {at} of " if len(other.shape) > 1 or len(tensor.shape) > 1 else ""
            grown = other.reshaped(failing.case, other.with_size(at, size + 1))
            add(size, f"{place}`{other.name}`", grown)
    for path, value in failing.integers:
        if failing.role(path) not in ("dim", "choice", "index"):
            add(value, f"`{path_text(path)}`", with_value(failing.case, path, value + 1))
    return found


def all_alike(failing: FailingCall) -> Case:
    """Makes all sizes equal. If that fails too, the cause is not that they disagree."""
    case = failing.case
    size = min(max((s for tensor in failing.tensors for s in tensor.shape), default=1), 4)
    for tensor in shaped_arguments(case):
        case = tensor.reshaped(case, (size,) * len(tensor.shape))
    return case


def _matching_sizes(failing: FailingCall, grow: bool) -> Iterator[Fix]:
    control = None if grow else all_alike(failing)
    for tensor in failing.tensors:
        for dim, old in enumerate(tensor.shape):
            for size, likenesses in _likenesses(failing, tensor, dim).items():
                if old and (size > old) == grow:
                    tried = failing.reshaping(
                        "shapes disagree", tensor, tensor.with_size(dim, size)
                    )
                    same_shape = [
                        o for o in failing.others(tensor) if o.shape == tensor.with_size(dim, size)
                    ]
                    if len(same_shape) == 1:
                        likenesses = [(f", like `{same_shape[0].name}`", tried.case)]
                    yield tried._replace(
                        control=control, likenesses=tuple(likenesses[:_MOST_LIKENESSES])
                    )


def _borrowed_shapes(failing: FailingCall, same_rank: bool) -> Iterator[Fix]:
    for tensor, other in product(failing.tensors, repeat=2):
        fitting = (len(tensor.shape) == len(other.shape)) == same_rank
        if fitting and tensor.shape != other.shape and 0 not in (*tensor.shape, *other.shape):
            clause = f"has shape {list(other.shape)}, like `{other.name}`"
            case = tensor.reshaped(failing.case, other.shape)
            shrinks = math.prod(other.shape) < math.prod(tensor.shape)
            tried = fix("shapes disagree", tensor.path, clause, case)
            yield tried._replace(control=all_alike(failing) if shrinks else None)


def _with_plain_reals(failing: FailingCall) -> Case | None:
    case = failing.case
    for path, value in failing.values:
        if isinstance(value, float) and value not in (0, 1):
            case = with_value(case, path, 1.0)
    return None if case is failing.case else case


def agreeing_sizes(failing: FailingCall) -> Iterator[Fix]:
    yield from _matching_sizes(failing, grow=True)
    yield from _borrowed_shapes(failing, same_rank=True)
    yield from _matching_sizes(failing, grow=False)
    places = defaultdict(list)
    for tensor in failing.tensors:
        for dim, size in enumerate(tensor.shape):
            places[size].append(f"dimension {dim} of `{tensor.name}`")
    for path, value in failing.integers:
        if value > 0 and failing.role(path) in ("shape", "count", "window"):
            for size in sorted(places.keys() - {0, value}):
                tried = failing.setting("shapes disagree", path, size)
                alone = len(places[size]) == 1
                yield tried._replace(
                    likenesses=(((f", like {places[size][0]}", tried.case),) if alone else ()),
                    rival=_with_plain_reals(failing),  # equal sizes may only take a shortcut
                )


def borrowed_shapes(failing: FailingCall) -> Iterator[Fix]:
    return _borrowed_shapes(failing, same_rank=False)


def larger_sizes(failing: FailingCall) -> Iterator[Fix]:
    """Tries sizes that follow from the others, such as four gates or a pooled length."""
    alone = len(failing.tensors) + len(failing.integers) < 2
    sizes = _sizes(failing)
    derived = {new for old in sizes for new in (old + 1, 2 * old, 3 * old, 4 * old)}
    derived |= {math.prod(tensor.shape) for tensor in failing.tensors}
    for size in sorted({*derived, *_FURTHER_SIZES}):
        for tensor in failing.tensors:
            shapes = [
                tensor.with_size(dim, size) for dim, old in enumerate(tensor.shape) if old < size
            ]
            shapes += [
                tensor.shape[:kept] + (size,) * (len(tensor.shape) - kept) for kept in (2, 1, 0)
            ]
            for shape in shapes:
                if 0 not in tensor.shape and math.prod(shape) > math.prod(tensor.shape):
                    yield failing.reshaping(
                        "unknown" if alone else "shapes disagree", tensor, shape
                    )


def other_sizes(failing: FailingCall) -> Iterator[Fix]:
    """Tries changing one size wherever it occurs, which finds a vector loop's tail."""
    full = [tensor for tensor in failing.tensors if 0 not in tensor.shape]

    def resized(old: int, new: int, only_last: bool) -> Case:
        case = failing.case
        for tensor in full:
            kept = len(tensor.shape) - 1 if only_last else 0
            rest = (new if size == old else size for size in tensor.shape[kept:])
            case = tensor.reshaped(case, (*tensor.shape[:kept], *rest))
        return case

    for old in sorted({size for tensor in full for size in tensor.shape}, reverse=True):
        for only_last, new in product((True, False), _ROUND_SIZES):
            changed = [t for t in full if old in t.shape[-1 if only_last else 0 :]]
            if changed and new != old:
                names = tuple(tensor.name for tensor in changed)
                listed = " and ".join(f"`{name}`" for name in names)
                change = Change("size", names, f"the size {old} of {listed} is {new}")
                others = (
                    resized(old, n, only_last)
                    for n in (2 * new, old - 1, old + 1)
                    if n not in (0, new, old)
                )
                # A tail comes back at larger sizes and with other values, unlike a tensor that
                # was only too short, or singular.
                again = resized(old, 2 * new + 1 if new > old else old, only_last)
                case, again = resized(old, new, only_last), with_varied_values(again)
                yield Fix(change, case, premise=again, witnesses=tuple(others))


def smaller_sizes(failing: FailingCall) -> Iterator[Fix]:
    for tensor in failing.tensors:
        for dim, old in enumerate(tensor.shape):
            if old > 1:
                for size in (old - 1, 1):
                    cause = "overflow" if old >= 2**31 - 1 else "unknown"
                    yield failing.reshaping(cause, tensor, tensor.with_size(dim, size))  # type: ignore[arg-type]


def _other_ranks(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Yields shapes with as many elements, so that nothing but the rank is why one passes."""
    for step in (1, 2, 3):
        yield from ((1,) * step + shape, shape + (1,) * step)
        for rest, dropped in ((shape[step:], shape[:step]), (shape[:-step], shape[-step:])):
            if dropped == (1,) * step:
                yield rest
    if len(shape) > 1:
        yield (math.prod(shape),)


def _with_rank(failing: FailingCall, tensor: Shaped, shape: tuple[int, ...]) -> Fix:
    clause = f"has {count(len(shape), 'dimension')} and not {len(tensor.shape)}"
    tried = fix("rank", tensor.path, clause, tensor.reshaped(failing.case, shape))
    if math.prod(tensor.shape) == 1:
        return tried
    # Another rank also moves the sizes to other dimensions, which may be all that it takes.
    return tried._replace(rival=tensor.reshaped(failing.case, (1,) * len(tensor.shape)))


def ranks(failing: FailingCall) -> Iterator[Fix]:
    for tensor in failing.tensors:
        yield from (_with_rank(failing, tensor, s) for s in _other_ranks(tensor.shape) if s)


def scalars(failing: FailingCall) -> Iterator[Fix]:
    """Tries 0-d tensors. These often take a shortcut past the kernel, so that tells little."""
    for tensor in (tensor for tensor in failing.tensors if math.prod(tensor.shape) == 1):
        tried = _with_rank(failing, tensor, ())
        yield tried._replace(change=replace(tried.change, cause="unknown"))


def joint_ranks(failing: FailingCall) -> Iterator[Fix]:
    for shape in dict.fromkeys(tensor.shape for tensor in failing.tensors):
        alike = [tensor for tensor in failing.tensors if tensor.shape == shape]
        for new in _other_ranks(shape):
            case = failing.case
            for tensor in alike:
                case = tensor.reshaped(case, new)
            clause = f"have {count(len(new), 'dimension')} and not {len(shape)}"
            yield from joint_fix("rank", [tensor.path for tensor in alike], clause, case)


def with_items(
    failing: FailingCall, name: str, old: tuple[Value, ...], new: tuple[Any, ...]
) -> Fix:
    numbers = all(isinstance(item, int | float) for item in new)
    clause = f"has {count(len(new), 'item')} and not {len(old)}"
    clause += f", as in {value_text(new)}" if numbers else ""
    case = replace(failing.case, args={**failing.case.args, name: new})
    return fix("list length", (name,), clause, case)


def _longer_lists(failing: FailingCall, empty: bool) -> Iterator[Fix]:
    for name, items in failing.case.args.items():
        if not isinstance(items, tuple) or bool(items) == empty:
            continue
        of_tensors = failing.parameter((name,)).type.innermost.kind == "tensor"
        fillers = items[-1:] or ([t.value for t in failing.tensors[:2]] if of_tensors else [1, 0])
        for more, filler in product((1, 2, 3, 4, 5, 7), fillers):
            yield with_items(failing, name, items, items + (filler,) * more)
        if items and failing.role((name,)) == "dim":
            yield with_items(failing, name, items, tuple(range(len(items) + 1)))


def empty_lists(failing: FailingCall) -> Iterator[Fix]:
    return _longer_lists(failing, empty=True)


def longer_lists(failing: FailingCall) -> Iterator[Fix]:
    return _longer_lists(failing, empty=False)


def shorter_lists(failing: FailingCall) -> Iterator[Fix]:
    for name, items in failing.case.args.items():
        if not isinstance(items, tuple):
            continue
        for length in reversed(range(1, len(items))):
            # If the other end does not pass too, one item is at fault and not their number.
            other_end = with_items(failing, name, items, items[-length:]).case
            tried = with_items(failing, name, items, items[:length])._replace(control=other_end)
            rank = max((len(tensor.shape) for tensor in failing.tensors), default=0) or 1
            dims = items[length:] if failing.role((name,)) == "dim" else ()
            if any(isinstance(dim, int) and not -rank <= dim < rank for dim in dims):
                tried = fix("dim range", (name,), f"is {value_text(items[:length])}", tried.case)
            yield tried
