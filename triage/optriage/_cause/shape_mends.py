"""Changes of a size, a rank or a list's length. None empties anything, which hides any fault."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any

from msgspec.structs import replace

from optriage._arguments import Shaped, shaped_arguments
from optriage._case import Case, Value
from optriage._cause.mend import Mend, Subject, joint_mend, mend, value_text
from optriage._text import count
from optriage._tree import path_text, with_value

_LARGEST_SIZE = 4096
_FURTHER_SIZES = (2, 3, 4, 8, 16, 64)
_MOST_LIKENESSES = 6


def _sizes(subject: Subject) -> list[int]:
    sizes = {size for tensor in subject.tensors for size in tensor.shape}
    sizes |= {value for _, value in subject.integers}
    return sorted(size for size in sizes if 0 < size <= _LARGEST_SIZE)


def empty_tensors(subject: Subject) -> Iterator[Mend]:
    empty = [tensor for tensor in subject.tensors if 0 in tensor.shape]
    for tensor in empty:
        filled = (
            tuple(old or size for old in tensor.shape) for size in (1, *_sizes(subject), 2, 4)
        )
        borrowed = (other.shape for other in subject.others(tensor) if 0 not in other.shape)
        for shape in (*filled, *borrowed):
            clause = f"has shape {list(shape)} and not {list(tensor.shape)}"
            yield mend("empty tensor", tensor.path, clause, tensor.reshaped(subject.case, shape))
    for size in (1, 2):
        case = subject.case
        for tensor in empty:
            case = tensor.reshaped(case, tuple(old or size for old in tensor.shape))
        yield from joint_mend("empty tensor", [t.path for t in empty], "are not empty", case)


def _likenesses(subject: Subject, tensor: Shaped, dim: int) -> dict[int, list[tuple[str, Case]]]:
    """For each size that another argument states: where, and the call with both one larger."""
    found = defaultdict(list)

    def add(size: int, place: str, grown: Case) -> None:
        if 0 < size <= 1 << 21 and size != tensor.shape[dim]:
            both = tensor.reshaped(grown, tensor.with_size(dim, size + 1))
            found[size].append((f", like {place}", both))

    for other in subject.others(tensor):
        for at, size in enumerate(other.shape):
            place = f"dimension {at} of " * (len(other.shape) > 1 or len(tensor.shape) > 1)
            grown = other.reshaped(subject.case, other.with_size(at, size + 1))
            add(size, f"{place}`{other.name}`", grown)
    for path, value in subject.integers:
        if subject.role(path) not in ("dim", "choice", "index"):
            add(value, f"`{path_text(path)}`", with_value(subject.case, path, value + 1))
    return found


def _all_alike(subject: Subject) -> Case:
    """If this fails too, a smaller tensor passes for another reason than that sizes agree."""
    case = subject.case
    size = min(max((s for tensor in subject.tensors for s in tensor.shape), default=1), 4)
    for tensor in shaped_arguments(case):
        case = tensor.reshaped(case, (size,) * len(tensor.shape))
    return case


def _matching_sizes(subject: Subject, grow: bool) -> Iterator[Mend]:
    control = None if grow else _all_alike(subject)
    for tensor in subject.tensors:
        for dim, old in enumerate(tensor.shape):
            for size, likenesses in _likenesses(subject, tensor, dim).items():
                if old and (size > old) == grow:
                    tried = subject.reshaping(
                        "shapes disagree", tensor, tensor.with_size(dim, size)
                    )
                    twins = [
                        o for o in subject.others(tensor) if o.shape == tensor.with_size(dim, size)
                    ]
                    if len(twins) == 1:
                        likenesses = [(f", like `{twins[0].name}`", tried.case)]
                    yield tried._replace(
                        control=control, likenesses=tuple(likenesses[:_MOST_LIKENESSES])
                    )


def _borrowed_shapes(subject: Subject, same_rank: bool) -> Iterator[Mend]:
    for tensor, other in product(subject.tensors, repeat=2):
        fitting = (len(tensor.shape) == len(other.shape)) == same_rank
        if fitting and tensor.shape != other.shape and 0 not in (*tensor.shape, *other.shape):
            clause = f"has shape {list(other.shape)}, like `{other.name}`"
            case = tensor.reshaped(subject.case, other.shape)
            shrinks = math.prod(other.shape) < math.prod(tensor.shape)
            tried = mend("shapes disagree", tensor.path, clause, case)
            yield tried._replace(control=_all_alike(subject) if shrinks else None)


def agreeing_sizes(subject: Subject) -> Iterator[Mend]:
    yield from _matching_sizes(subject, grow=True)
    yield from _borrowed_shapes(subject, same_rank=True)
    yield from _matching_sizes(subject, grow=False)
    places = defaultdict(list)
    for tensor in subject.tensors:
        for dim, size in enumerate(tensor.shape):
            places[size].append(f"dimension {dim} of `{tensor.name}`")
    for path, value in subject.integers:
        if value > 0 and subject.role(path) in ("shape", "count", "window"):
            for size in sorted(places.keys() - {0, value}):
                tried = subject.setting("shapes disagree", path, size)
                alone = len(places[size]) == 1
                yield tried._replace(
                    likenesses=((f", like {places[size][0]}", tried.case),) * alone
                )


def borrowed_shapes(subject: Subject) -> Iterator[Mend]:
    return _borrowed_shapes(subject, same_rank=False)


def larger_sizes(subject: Subject) -> Iterator[Mend]:
    """A size that follows from the others by arithmetic, such as four gates or a pooled length."""
    alone = len(subject.tensors) + len(subject.integers) < 2
    sizes = _sizes(subject)
    derived = {new for old in sizes for new in (old + 1, 2 * old, 3 * old, 4 * old)}
    derived |= {math.prod(tensor.shape) for tensor in subject.tensors}
    for size in sorted({*derived, *_FURTHER_SIZES}):
        for tensor in subject.tensors:
            shapes = [
                tensor.with_size(dim, size) for dim, old in enumerate(tensor.shape) if old < size
            ]
            shapes += [
                tensor.shape[:kept] + (size,) * (len(tensor.shape) - kept) for kept in (2, 1, 0)
            ]
            for shape in shapes:
                if 0 not in tensor.shape and math.prod(shape) > math.prod(tensor.shape):
                    yield subject.reshaping(
                        "unknown" if alone else "shapes disagree", tensor, shape
                    )


def smaller_sizes(subject: Subject) -> Iterator[Mend]:
    for tensor in subject.tensors:
        for dim, old in enumerate(tensor.shape):
            for size in (old - 1, 1) if old > 1 else ():
                cause = "overflow" if old >= 2**31 - 1 else "unknown"
                yield subject.reshaping(cause, tensor, tensor.with_size(dim, size))  # type: ignore[arg-type]


def _other_ranks(shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """With as many elements, so that nothing but the rank is why it passes."""
    for step in (1, 2, 3):
        yield from ((1,) * step + shape, shape + (1,) * step)
        for rest, dropped in ((shape[step:], shape[:step]), (shape[:-step], shape[-step:])):
            if dropped == (1,) * step:
                yield rest
    if len(shape) > 1:
        yield (math.prod(shape),)


def _with_rank(subject: Subject, tensor: Shaped, shape: tuple[int, ...]) -> Mend:
    clause = f"has {count(len(shape), 'dimension')} and not {len(tensor.shape)}"
    return mend("rank", tensor.path, clause, tensor.reshaped(subject.case, shape))


def ranks(subject: Subject) -> Iterator[Mend]:
    for tensor in subject.tensors:
        yield from (_with_rank(subject, tensor, s) for s in _other_ranks(tensor.shape) if s)


def scalars(subject: Subject) -> Iterator[Mend]:
    """A tensor with no dimension often takes a shortcut past the kernel, so this tells little."""
    return (_with_rank(subject, t, ()) for t in subject.tensors if math.prod(t.shape) == 1)


def joint_ranks(subject: Subject) -> Iterator[Mend]:
    for shape in dict.fromkeys(tensor.shape for tensor in subject.tensors):
        alike = [tensor for tensor in subject.tensors if tensor.shape == shape]
        for new in _other_ranks(shape):
            case = subject.case
            for tensor in alike:
                case = tensor.reshaped(case, new)
            clause = f"have {count(len(new), 'dimension')} and not {len(shape)}"
            yield from joint_mend("rank", [tensor.path for tensor in alike], clause, case)


def with_items(subject: Subject, name: str, old: tuple[Value, ...], new: tuple[Any, ...]) -> Mend:
    numbers = all(isinstance(item, int | float) for item in new)
    clause = f"has {count(len(new), 'item')} and not {len(old)}"
    clause += f", as in {value_text(new)}" if numbers else ""
    case = replace(subject.case, args={**subject.case.args, name: new})
    return mend("list length", (name,), clause, case)


def _longer_lists(subject: Subject, empty: bool) -> Iterator[Mend]:
    for name, items in subject.case.args.items():
        if not isinstance(items, tuple) or bool(items) == empty:
            continue
        of_tensors = subject.parameter((name,)).type.innermost.kind == "tensor"
        fillers = items[-1:] or ([t.value for t in subject.tensors[:2]] if of_tensors else [1, 0])
        for more, filler in product((1, 2, 3, 4, 5, 7), fillers):
            yield with_items(subject, name, items, items + (filler,) * more)
        if items and subject.role((name,)) == "dim":
            yield with_items(subject, name, items, tuple(range(len(items) + 1)))


def empty_lists(subject: Subject) -> Iterator[Mend]:
    return _longer_lists(subject, empty=True)


def longer_lists(subject: Subject) -> Iterator[Mend]:
    return _longer_lists(subject, empty=False)


def shorter_lists(subject: Subject) -> Iterator[Mend]:
    for name, items in subject.case.args.items():
        for length in reversed(range(1, len(items))) if isinstance(items, tuple) else ():
            assert isinstance(items, tuple)
            # If the other end does not pass too, one item is at fault and not their number.
            other_end = with_items(subject, name, items, items[-length:]).case
            yield with_items(subject, name, items, items[:length])._replace(control=other_end)
