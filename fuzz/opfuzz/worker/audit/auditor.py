"""The base of the audits: observers that hold a call to rules which need no reference."""

import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import ClassVar, Literal, NamedTuple, TypeVar

from msgspec.structs import replace

from opfuzz.worker.audit.answers import Doubt, Lack
from opfuzz.worker.audit.call import Bench, Call, place_of
from opfuzz.worker.audit.forwards import contradicts_its_forward
from opfuzz.worker.audit.hollow import is_senseless
from opfuzz.worker.audit.inputs import inputs_of
from opfuzz.worker.audit.siblings import functional_call, functional_form
from opfuzz.worker.audit.subjects import changed_input, may_be_malformed, trusts_a_saved_result
from opfuzz.worker.audit.tracing import trace_of
from opfuzz.worker.call.arguments import Unbuildable
from opfuzz.worker.call.caller import own_callable
from opfuzz.worker.call.public_call import call_public
from opfuzz.worker.call.results import first_outside_storage
from opfuzz.worker.execute.observer import Observer, Skip
from opfuzz.worker.execute.run import Run
from optriage.base.log import suppressed, trace
from optriage.case import guarantees
from optriage.case.auditable import is_auditable
from optriage.case.widths import WIDER_FLOATS
from optriage.evidence.outcome import NOT_APPLICABLE, Difference, Flaw, Sign, Unjudged

_MOST_DEPTH = 4
_MALFORMED = "the call may be one that one side has only failed to reject"
_T = TypeVar("_T")


class Rule(NamedTuple):
    name: str
    broken_by: Callable[[Call], Difference | None]  # or it raises Skip, Doubt or Lack
    # A call that breaks one rule is spared the others on this topic, which would only echo it.
    topic: Literal["values", "derivatives", "form", "schema"] = "values"
    # Whether an operator that only composes others answers for it, when none of those breaks it.
    # It is told whether one of them was in doubt.
    binds_composite: Callable[[Call, bool], bool] = lambda call, has_doubt: not has_doubt
    of_errors: bool = False  # it looks at calls that raise, too
    varies: bool = False  # where it is broken, the call under test gives other values each time
    is_of_layout: bool = False  # it may be broken only where an argument is strided
    has_two_formulas: bool = False  # which agree only where the arguments agree with each other
    share: float = 1.0  # of the calls that a costly rule looks at while fuzzing
    most_elements: int = 2048  # of a call that it looks at then; more, where faults need that


def never(call: Call, has_doubt: bool) -> bool:
    return False


def _traced(rule: Rule, call: Call, found: Difference, depth: int = 0) -> Difference | None:
    """Names the innermost operator that breaks the rule, so that one cause has one bucket."""
    assert found.relation
    try:
        inner_calls, is_composite = trace_of(call)
    except Skip:
        return found
    has_doubt = False
    for inner in inner_calls if depth < _MOST_DEPTH else ():
        sibling = not rule.is_of_layout and inner.written and functional_form(inner.operator)
        if sibling and sibling.form != "foreach":
            inner = functional_call(inner, sibling)
        has_doubt |= guarantees.has_conventions(inner.operator)
        try:
            theirs = rule.broken_by(inner)
        except (Skip, Lack):
            continue
        except (Doubt, RuntimeError):
            has_doubt = True
            continue
        if theirs and (theirs := _traced(rule, inner, theirs, depth + 1)) and theirs.relation:
            origin = theirs.relation.origin or inner.operator
            return replace(found, relation=replace(found.relation, origin=origin))
    return found if not is_composite or rule.binds_composite(call, has_doubt) else None


def _require_sense(rule: Rule, call: Call) -> None:
    if is_senseless(call) or contradicts_its_forward(call):
        raise Doubt(_MALFORMED)
    if rule.has_two_formulas and trusts_a_saved_result(call):
        raise Doubt("a saved result need not be that of the other arguments")
    is_backward = guarantees.is_backward(call.operator)
    if rule.has_two_formulas and is_backward and not inputs_of(call).is_finite:
        raise Doubt("there is no derivative at NaN or infinity")
    if changed_input(call):
        raise Doubt("the call changes an input, which further calls then get")
    if rule.topic == "derivatives" or not call.is_dense:
        return
    if rule.is_of_layout and rule.name != "same-tensor":
        return
    # A tensor that comes twice has to stay one.
    copies = {place_of(t): t.resolve_conj().resolve_neg().contiguous() for t in call.tensors}
    plain = [copies[place_of(tensor)] for tensor in call.tensors]
    is_viewed = any(not t.is_contiguous() or t.is_conj() or t.is_neg() for t in call.tensors)
    if is_viewed and not rule.broken_by(call.with_tensors(plain)):
        raise Doubt("only strided arguments show it, which `contiguous` answers for")


def _with_fair_verdict(rule: Rule, found: Difference, call: Call) -> Difference:
    """Keeps the word of double precision on which side is wrong only if both sides agree in it."""
    if not (found.relation and found.relation.wrong):
        return found
    with suppressed(Skip, Doubt, Lack):
        if rule.broken_by(call.converted(WIDER_FLOATS)) is None:
            return found
    return replace(found, relation=replace(found.relation, wrong="", opinion=""))


class _Tally:
    """How an audit's rules have ended for one call, short of being broken."""

    def __init__(self) -> None:
        self.has_held, self.doubt = False, ""
        self.gaps: dict[str, str] = {}  # by rule


def _first_broken(
    rules: Iterator[Rule], tally: _Tally, call: Call
) -> tuple[Rule, Difference] | None:
    for rule in rules:
        try:
            if found := rule.broken_by(call):
                return rule, found
            tally.has_held = True
        except Skip:
            continue
        except Lack as lack:
            tally.gaps[rule.name] = str(lack)
        except Doubt as error:
            tally.doubt = str(error)
    return None


def _has_its_turn(rule: Rule, run: Run) -> bool:
    if rule.name in run.lacking_rules:
        return False
    if run.audited.elements > rule.most_elements:
        return False
    return rule.share == 1 or zlib.crc32(run.packed + rule.name.encode()) < rule.share * 2**32


class Auditor(Observer):
    """A subclass lists its `rules`, each a function of a Call."""

    looks_at = "audited"
    rules: ClassVar[tuple[Rule, ...]]

    def suits_process(self) -> bool:
        return self.traits.has_values

    def applies(self, run: Run) -> bool:
        # What another check has objected to would break these rules too.
        signs = (one for one in run.observations if isinstance(one, Flaw | Difference))
        is_clear = all(isinstance(one, Difference) and one.relation for one in signs)
        is_made = run.returned or any(rule.of_errors for rule in self.rules)
        is_readable = first_outside_storage(run.attempt.result) is None
        return is_clear and run.has_values and not run.voided and is_made and is_readable

    def is_wanted(self, rule: Rule, run: Run) -> bool:
        is_echo = rule.topic in run.broken or ("values" in run.broken and rule.topic != "schema")
        return (
            run.detectors.rule in ("", rule.name)
            and (run.returned or rule.of_errors)
            and not is_echo
            and (self.executor.is_thorough or _has_its_turn(rule, run))
        )

    def observe(self, run: Run) -> Sign | None:
        is_fit = run.audited or is_auditable(run.case, self.traits.is_cpu)
        rules, tally = (rule for rule in self.rules if self.is_wanted(rule, run)), _Tally()
        while is_fit:
            try:
                broken = self._aside(run, partial(_first_broken, rules, tally), again=False)
                if broken is None:
                    break
                run.broken |= {broken[0].topic}
                if found := self._confirmed(run, *broken):
                    return found
                tally.has_held = True
            except Skip:
                continue
            except Doubt as error:
                tally.doubt = str(error)
                if run.audited is None:  # its arguments are not to be had
                    break
        run.gaps = {**run.gaps, **tally.gaps}
        if tally.doubt or tally.has_held:
            return Unjudged(tally.doubt) if tally.doubt else None
        if run.detectors.rule and run.returned:  # a rerun must not take that for a pass
            return Unjudged(NOT_APPLICABLE)
        raise Skip

    def _confirmed(self, run: Run, rule: Rule, found: Difference) -> Difference | None:
        if rule.name in run.known_rules:
            return None
        # With another seed and poison, luck and stray memory give other numbers.
        again = self._aside(run, rule.broken_by, again=True)
        is_steady = again and again.actual == found.actual and again.expected == found.expected
        if not (is_steady or (again and rule.varies)):
            raise Doubt("the result differs from call to call")
        if found.rule in ("value", "nan"):
            self._aside(run, partial(_require_sense, rule), again=True)
        elif found.rule != "memory" and may_be_malformed(run.audited, found):
            raise Doubt(_MALFORMED)
        found = self._aside(run, partial(_with_fair_verdict, rule, found), again=False)
        return self._aside(run, partial(_traced, rule, found=found), again=False)

    def _aside(self, run: Run, look: Callable[[Call], _T], again: bool) -> _T:
        executor = self.executor
        detectors = run.detectors.with_other_poison() if again else run.detectors
        try:
            with executor.aside(detectors):
                if again:
                    return look(self._call_of(run, seed=1))
                run.audited = run.audited or self._call_of(run, seed=0)
                return look(run.audited)
        except (RuntimeError, IndexError, MemoryError, Unbuildable) as error:
            trace(error)  # as for a dtype that has no arithmetic
            raise Doubt("torch cannot read or compute with an argument or result") from None
        except Lack:
            raise Skip from None
        finally:
            if trouble := executor.trouble_aside():
                run.audited = None
                raise Doubt(trouble)

    def _call_of(self, run: Run, seed: int) -> Call:
        executor, case = self.executor, run.case
        invoke = partial(executor.invoke_aside, seed=seed)
        bench = Bench(executor.device, invoke, executor.is_patient)
        function = partial(call_public, case) if case.via else own_callable(case.operator)
        arguments = executor.cpu.arguments(case)
        return Call(case.operator, function, arguments, bench, case if case.via else None)
