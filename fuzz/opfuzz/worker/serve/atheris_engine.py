"""Has Atheris drive a worker's fuzzing children.

The parent lives inside libFuzzer's first callback. A child that returns from there carries on as a
started libFuzzer, so a restart costs one fork.
"""

import signal
import sys
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from opfuzz._generation.pools import MOST_CASE_BYTES
from opfuzz._native.runtime import call_uncaught
from opfuzz.worker.fuzzing.feedback import NoveltyCounters
from opfuzz.worker.fuzzing.slice_run import Turn
from opfuzz.worker.serve.child_loop import ChildLoop

# The parent watches time and memory, and the runtime handles signals.
_LIBFUZZER_FLAGS = (
    f"-max_len={MOST_CASE_BYTES}", "-len_control=0", "-timeout=0", "-rss_limit_mb=0",
    "-malloc_limit_mb=0", "-verbosity=0", "-detect_leaks=0", "-reduce_inputs=0", "-entropic=0",
    "-use_cmp=0", "-report_slow_units=1000000", "-purge_allocator_interval=-1",
    *(f"-handle_{name}=0" for name in ("segv", "bus", "abrt", "ill", "fpe", "int", "term", "xfsz")),
)  # fmt: skip


class _Relay:
    """Has the calls made on other threads than libFuzzer's, so that a fault never parks that."""

    def __init__(self, loop: ChildLoop) -> None:
        self._offers, self._turns = SimpleQueue[bytes](), SimpleQueue[Turn]()
        loop.hand_over(self._offers.get, self._turns.put)

    def take_turn(self, offered: bytes) -> Turn:
        self._offers.put(offered)
        return self._turns.get()


def drive_with_atheris(serve_until_forked: Callable[[], ChildLoop], seed: int) -> None:
    import atheris

    take_turn: Callable[[bytes], Turn] | None = None
    novelty: NoveltyCounters | None = None
    is_new = True  # libFuzzer starts with inputs of its own, and needs one to look new

    def test_one_input(data: bytes) -> None:
        nonlocal take_turn, novelty
        if novelty is None:
            # Atheris arms a timer whatever the flags say, and would call the waiting parent hung.
            signal.setitimer(signal.ITIMER_REAL, 0)
            novelty = NoveltyCounters()
            loop = call_uncaught(serve_until_forked)
            take_turn = _Relay(loop).take_turn if loop.parks else loop.take_turn
        if is_new:
            novelty.raise_next()

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        nonlocal is_new
        assert take_turn
        last, is_new = call_uncaught(partial(take_turn, data))
        return last

    flags = [sys.argv[0], f"-seed={seed % 2**31 + 1}", *_LIBFUZZER_FLAGS]
    atheris.Setup(flags, test_one_input, custom_mutator=mutate)
    atheris.Fuzz()
