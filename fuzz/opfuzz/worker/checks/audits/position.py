"""Holds an element against the same one elsewhere in a vector, and a batch against its rows."""

from typing import Any

import torch

from opfuzz.worker.audit.agreement import Standard, is_left_open, is_promised, value_difference
from opfuzz.worker.audit.answers import Doubt, Rejected
from opfuzz.worker.audit.auditor import Auditor, Rule, never
from opfuzz.worker.audit.call import Call, Results, is_inexact
from opfuzz.worker.audit.inputs import real_parts
from opfuzz.worker.audit.subjects import require_values
from opfuzz.worker.audit.trials import is_elementwise, lengthened, ordinary
from opfuzz.worker.call.results import is_dense
from opfuzz.worker.compare.numerics import identical, near, same
from opfuzz.worker.execute.observer import Skip
from optriage.case import guarantees
from optriage.case.schema import is_torchs
from optriage.checks.audits.position import ROW_LENGTH
from optriage.evidence.outcome import Difference, Product, Relation

# The shortest tail of such a row holds this many elements.
_WINDOW, _MOST_WINDOWS = 7, 2
_FEW_ROWS, _TRIAL_TOLERANCE = 3, 0.02


def _rows_in(call: Call, length: int, start: int, period: int) -> Results:
    results = call(lengthened(call.tensors, length, start, period))
    return {
        product: result.flatten()
        for product, result in results.items()
        if is_dense(result) and result.numel() == length and is_promised(call, product)
    }


def _same(first: Any, second: Any) -> Any:
    if first.is_complex():
        return same(real_parts(first), real_parts(second)).all(-1)
    return same(first, second)


def _has_only_a_tail(call: Call, product: Product, element: int, row: Any) -> bool:
    """Whether only the tail stands out. An operator that is about positions shows otherwise."""
    body = int(_same(row, row[0]).sum())
    is_split = _same(row[:body], row[0]).all() and _same(row[body:], row[-1]).all()
    whole = _rows_in(call, ROW_LENGTH + 1, element, 1).get(product)
    is_even = whole is not None and _same(whole, row[0]).all()
    return bool(is_split and is_even and not body % 2 and body >= ROW_LENGTH // 2)


def _at_element(call: Call, product: Product, element: int) -> Difference | None:
    def first(one: Call) -> Results:
        return {key: result.flatten()[-1] for key, result in one.results.items()}

    row = _rows_in(call, ROW_LENGTH, element, 1).get(product)
    if row is None or _same(row[0], row[-1]):
        return None
    alone = call.with_tensors(lengthened(call.tensors, 1, element, 1))
    relation = Relation("tail", numbers=(element,))
    standard = Standard(is_same_formula=True, pick=first)
    found = value_difference(alone, relation, product, row[0], row[-1], standard)
    if not found:
        return None
    if not (_has_only_a_tail(call, product, element, row) and is_elementwise(alone, product)):
        raise Skip
    return found


def _differ_grossly(body: Any, tail: Any) -> bool:
    if not is_inexact(body):
        return bool(body != tail)
    return not near(real_parts(body), real_parts(tail), 1e-5)


def tail(call: Call) -> Difference | None:
    require_values(call)
    sizes = [tensor.numel() for tensor in call.tensors]
    if not sizes or not all(sizes) or max(sizes) not in (r.numel() for r in call.results.values()):
        raise Skip
    for start in range(0, min(max(sizes), _WINDOW * _MOST_WINDOWS), _WINDOW):
        rows = _rows_in(call, ROW_LENGTH, start, _WINDOW)
        if not rows:
            raise Skip
        places = torch.arange(ROW_LENGTH - _WINDOW, ROW_LENGTH)
        for product, row in rows.items():
            if not identical(row[:_WINDOW], row[_WINDOW : 2 * _WINDOW]):
                raise Skip  # equal elements differ within the body too
            for place in places[~_same(row[places], row[places % _WINDOW])].tolist():
                if _differ_grossly(row[place % _WINDOW], row[place]) and (
                    found := _at_element(call, product, start + place % _WINDOW)
                ):
                    return found
    return None


def _sliced(call: Call, batched: tuple[int, ...], start: int, end: int) -> Call:
    tensors = [t[start:end] if n in batched else t for n, t in enumerate(call.tensors)]
    return call.with_tensors(tensors)


def _upside_down(call: Call, batched: tuple[int, ...]) -> Call:
    return call.with_tensors([t.flip(0) if n in batched else t for n, t in enumerate(call.tensors)])


def _is_its_row(whole: Call, batched: tuple[int, ...], product: Product, row: int) -> bool:
    ours = whole.results[product][row : row + 1]
    theirs = _sliced(whole, batched, row, row + 1).results.get(product)
    return (
        theirs is not None and ours.shape == theirs.shape and near(ours, theirs, _TRIAL_TOLERANCE)
    )


def _is_batched(call: Call, batched: tuple[int, ...], product: Product, rows: int) -> bool:
    """Whether ordinary values, in this batch or in a smaller one, give the rows' own results."""
    if not any(is_inexact(call.tensors[number]) for number in batched):
        return False
    trials = [
        call.with_tensors([ordinary(t, seed + n) * scale for n, t in enumerate(call.tensors)])
        for seed, scale in ((0, 1), (50, -3), (100, 8))
        if scale == 1 or all(map(is_inexact, call.tensors))
    ]
    # With a count or an offset among its arguments, later rows may well be treated otherwise.
    has_counts = any(one.type.innermost.kind == "int" for one in call.schema.parameters)
    if not (has_counts or is_torchs(call.operator)) and rows > _FEW_ROWS:
        trials, rows = [_sliced(one, batched, 0, _FEW_ROWS) for one in trials], _FEW_ROWS
    # Rows that happen to be in order pass through a sort unchanged, but not in both directions.
    trials += [_upside_down(one, batched) for one in trials]
    wanted = {0, 1, rows // 2, rows - 1}
    if not all(_is_its_row(one, batched, product, row) for one in trials for row in wanted):
        return False
    # A result that the values do not reach has passed by luck.
    other = trials[0].with_tensors([ordinary(t, 200) for t in trials[0].tensors])
    return not near(trials[0].results[product], other.results[product], _TRIAL_TOLERANCE)


def batch(call: Call) -> Difference | None:
    require_values(call)
    rows = call.tensors[0].shape[0] if call.tensors and call.tensors[0].dim() > 1 else 0
    if rows < 2 or call.schema.elementwise or not all(t.numel() for t in call.tensors):
        raise Skip
    if guarantees.is_internal(call.operator):  # whose arguments have to agree on the batch
        raise Skip
    alike = tuple(n for n, t in enumerate(call.tensors) if t.dim() and len(t) == rows)
    for batched in dict.fromkeys((alike, (0,))):
        try:
            return _in_last_row(call, batched, rows)
        except Skip:
            continue
    raise Skip


def _in_last_row(call: Call, batched: tuple[int, ...], rows: int) -> Difference | None:
    def last(one: Call) -> Results:
        return _sliced(one, batched, rows - 1, rows).results

    fitting = {}
    for product, row in last(call).items():
        whole: Any = call.results.get(product, row)
        fits = is_dense(whole) and row.shape[:1] == (1,) and whole.shape == (rows, *row.shape[1:])
        if fits and is_promised(call, product) and not is_left_open(call, product, row.dtype):
            fitting[product] = whole[rows - 1 :], row
    if not fitting:
        raise Skip
    relation = Relation("batch", numbers=(rows - 1, *batched))
    for product, (ours, theirs) in fitting.items():
        if near(ours, theirs, 1e-4):
            continue
        try:
            if not _is_batched(call, batched, product, rows):
                raise Skip
        except (Rejected, KeyError):
            raise Doubt("no ordinary values show whether its rows are independent") from None
        if found := value_difference(call, relation, product, ours, theirs, Standard(pick=last)):
            return found
    return None


class Position(Auditor):
    rules = (
        Rule("tail", tail, binds_composite=never),
        Rule("batch", batch, binds_composite=never, most_elements=1 << 13),
    )
