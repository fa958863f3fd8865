"""Says what calls did, in a form that the supervisor can hold against another build's."""

import hashlib
from collections.abc import Sequence

from opfuzz._protocol.messages import Exported, Rerun, Sketch
from opfuzz.worker.compare.builds import BuildComparison, export
from opfuzz.worker.compare.comparison import is_comparable
from opfuzz.worker.execute.inspector import Inspector
from opfuzz.worker.execute.run import Run
from opfuzz.worker.fuzzing.feedback import error_key
from opfuzz.worker.process.journal import CHECK, SIDE
from optriage.case.codec import pack, unpack_case
from optriage.evidence.internal_asserts import MARKER
from optriage.evidence.outcome import Unjudged


def sketch_of(run: Run) -> Sketch:
    """Says how a call has ended, but nothing of its results."""
    attempt = run.attempt
    if attempt.unbuilt or attempt.starved or run.voided:
        return Sketch(run.packed, "unknown")
    if run.has_fault:
        return Sketch(run.packed, "faulted")
    if attempt.error is None:
        return Sketch(run.packed, "returned")
    ending = "asserted" if MARKER in attempt.error else "raised"
    return Sketch(run.packed, ending, str(error_key(attempt.error)))  # type: ignore[arg-type]


def _digest(products: Sequence[Exported]) -> str:
    return hashlib.blake2b(pack(products), digest_size=8).hexdigest()


def sketch_cases(order: Rerun, inspector: Inspector) -> None:
    """Notes a sketch for each case, up to one after which the process should not go on."""
    executor, journal = inspector.executor, inspector.executor.journal

    def look(run: Run) -> None:
        sketch = sketch_of(run)
        if sketch.ending == "returned" and is_comparable(run.case):
            journal.counters[SIDE] = CHECK
            products = export(run)
            if products is None:
                sketch.ending = "faulted"
            elif order.sketches == "digests":
                sketch.digest = _digest(products)
            elif order.sketches == "products":
                sketch.products = products
            else:
                sketch.sign = BuildComparison(run, executor.variant).sign_of(order.foreign)
        elif order.sketches == "comparison":
            sketch.sign = Unjudged("the call does not return each time")
        journal.note(sketch)

    for packed in order.cases:
        run = inspector.run(Run(unpack_case(packed), packed, order.detectors), look)
        if executor.worn_out or journal.half_full or run.has_fault:
            break
