"""Audits one operator for one slice: valid calls with telling values, under every check."""

import time
import traceback
from collections import Counter
from typing import Any

import torch

from opfuzz._generation.breeder import NO_MOVE
from opfuzz._generation.pools import MOST_CASE_BYTES
from opfuzz._generation.telling import Teller
from opfuzz._protocol.messages import Gap, OwnFault, Slice, Voided
from opfuzz.worker.audit.call import dtype_name
from opfuzz.worker.call.results import is_dense
from opfuzz.worker.execute.run import Run
from opfuzz.worker.fuzzing.incident_filter import IncidentFilter
from opfuzz.worker.fuzzing.workbench import Workbench
from opfuzz.worker.process.journal import DETECTORS, FIRST_MOVE, LAST_MOVE
from optriage.case.codec import pack, unpack_case
from optriage.case.dtypes import DTYPES
from optriage.case.exotic import is_exotic
from optriage.case.model import Case, is_plainly_laid_out
from optriage.case.tree import tensors, total_elements
from optriage.evidence.outcome import Difference

_MOST_PARENT_ELEMENTS, _MOST_OUTPUT_ELEMENTS = 256, 1 << 17
_MOST_GAPS = 3  # after which a slice no longer tries that rule
_FIRST_PARENTS = 4  # seeds and the first calls to be accepted, which are the plainest
_FIRST_SHARE, _UNCHANGED_SHARE, _INSPECTED_SHARE, _FRESH_SHARE = 0.6, 0.05, 0.2, 0.08


def _is_telling(case: Case) -> bool:
    """Whether its tensors are ordinary, and one has several elements that could be mixed up."""
    sizes = [tensor.numel for path, tensor in tensors(case) if not str(path[0]).startswith("out")]
    return not (is_exotic(case) or case.backward) and all(sizes) and max(sizes, default=2) > 1


class AuditRun:
    def __init__(self, order: Slice, bench: Workbench) -> None:
        setup, mix, rng, inspector, self._repeats = bench
        rng.reseed(order.seed)
        self._order, self._rng, self._inspector = order, rng, inspector
        self._executor, self._journal = inspector.executor, inspector.executor.journal
        self._teller = Teller(rng, order.operator)
        self._filter = IncidentFilter(inspector, setup.options.rules)
        self._parents = [*map(unpack_case, order.accepted)]
        self._first = [*filter(_is_telling, self._parents)][:_FIRST_PARENTS]
        self._mix, self._counters = mix, self._journal.counters
        self._counters[FIRST_MOVE] = self._counters[LAST_MOVE] = NO_MOVE
        self._known_rules: set[str] = set()
        self._forms: dict[str, tuple[str, tuple[int, ...]]] = {}  # of what the last call wrote
        self._gaps: Counter[str] = Counter()  # by rule

    def run(self) -> None:
        deadline, queue = time.monotonic() + self._order.seconds, list[Case]()
        for _ in range(self._order.calls):
            if time.monotonic() > deadline or self._executor.worn_out or self._journal.half_full:
                return
            case = queue.pop() if (is_sequel := bool(queue)) else self._next_case()
            try:
                if (run := self._audit(case)) is None:
                    continue
            except Exception as error:
                summary = f"{type(error).__name__}: {error}".partition("\n")[0]
                self._journal.note(OwnFault(summary, f"{traceback.format_exc()}\n{case}"))
                return
            if run.returned and not is_sequel:
                queue += self._teller.sequels(case, self._forms)
                if total_elements(case) <= _MOST_PARENT_ELEMENTS and _is_telling(case):
                    self._parents.append(case)
                    self._first += [case] * (len(self._first) < _FIRST_PARENTS)

    def _next_case(self) -> Case:
        rng = self._rng
        # The corpus keeps what reaches new code, which may all be empty tensors and defaults.
        if rng.random() < (_FRESH_SHARE if self._first else 0.5):
            case = self._teller.afresh(parent := rng.pick(self._parents))
        else:
            is_early = self._first and rng.random() < _FIRST_SHARE
            parent = rng.pick(self._first if is_early else self._parents)
            case = parent if rng.random() < _UNCHANGED_SHARE else self._teller.vary(parent)
        return case if len(pack(case)) <= MOST_CASE_BYTES else parent

    def _audit(self, case: Case) -> Run | None:
        """Returns None for a case that has been audited before."""
        mix, is_plain = self._mix, all(is_plainly_laid_out(t) for _, t in tensors(case))
        is_inspected = not is_plain or self._rng.random() < _INSPECTED_SHARE
        is_inspected &= total_elements(case) <= _MOST_OUTPUT_ELEMENTS
        choice = mix.auditing_thoroughly if is_inspected else mix.auditing
        run = Run(case, pack(case), mix.choices[choice])
        if not self._repeats.admit(case.operator, run.packed, choice, True, self._counters):
            return None
        self._counters[DETECTORS] = choice
        run.known_rules = self._known_rules
        run.lacking_rules = [rule for rule, met in self._gaps.items() if met >= _MOST_GAPS]
        self._forms.clear()
        self._inspector.run(run, self._note_forms)
        self._journal.clock[0] = time.monotonic()
        if run.voided:
            self._journal.note(Voided(run.voided))
        elif run.suspicious:
            self._filter.look_at(run)
        signs = (one for one in run.observations if isinstance(one, Difference))
        self._known_rules.update(sign.relation.name for sign in signs if sign.relation)
        for rule in run.gaps.keys() - self._gaps.keys():
            self._journal.note(Gap(run.gaps[rule]))
        self._gaps.update(run.gaps.keys())
        return run

    def _note_forms(self, run: Run) -> None:
        for name in sorted(self._order.operator.written) if run.returned else ():
            tensor: Any = run.attempt.arguments.get(name)
            is_plain = isinstance(tensor, torch.Tensor) and is_dense(tensor)
            is_plain = is_plain and tensor.numel() <= _MOST_OUTPUT_ELEMENTS
            if is_plain and (dtype := dtype_name(tensor.dtype)) in DTYPES:
                self._forms[name] = dtype, tuple(tensor.shape)
