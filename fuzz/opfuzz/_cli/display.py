"""Shows a campaign's progress on standard error: live on a terminal, else as plain lines."""

import time
from collections import Counter
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from opfuzz._campaign.settings import Settings
from opfuzz._campaign.status import Status
from opfuzz._cli.log_options import is_verbose
from opfuzz._cli.output import shares_text
from optriage.base.log import log
from optriage.base.text import count, printable
from optriage.finding.model import KINDS

_RECENT_BUCKETS = 8
# Plain lines come ever more rarely, so that the log of a campaign of days stays short.
_PLAIN_LINE_SECONDS, _PLAIN_LINE_STEP, _MOST_PLAIN_LINE_SECONDS = 10, 0.03, 600


def clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )


def kinds_text(kinds: Counter[str]) -> str:
    return ", ".join(f"{kinds[kind]} {kind}" for kind in KINDS if kinds[kind])


def _rate(status: Status) -> str:
    return f"{status.tally.recent_rate():,.0f}/s on {count(status.jobs, 'job')}"


def _since_bucket(status: Status) -> str:
    last = status.triage.last_bucket_time
    return "" if last is None else f" (last {clock(time.monotonic() - last)} ago)"


class Display:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._last_line = ("fuzzing", 0.0)
        self._buckets_shown = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def note(self, text: str) -> None:
        if not is_verbose():
            log.info("%s", text)
        self._console.print(printable(text), soft_wrap=True)

    def update(self, status: Status) -> None:
        if self._console.is_terminal and not (self._console.is_dumb_terminal or is_verbose()):
            self._live.start()
            self._live.update(self._panel(status), refresh=True)
            return
        status.tally.sample()  # so that the first line has an earlier count to go by
        if not self._settings.is_smoke:  # a smoke names only what it has confirmed
            for bucket in status.triage.new_buckets[self._buckets_shown :]:
                self.note(f"found {bucket.id}  {bucket.kind}  {bucket.title}")
                self._buckets_shown += 1
        if status.phase == "triage" and not status.triage.remaining:
            return
        phase, seconds = self._last_line
        pause = min(max(_PLAIN_LINE_SECONDS, seconds * _PLAIN_LINE_STEP), _MOST_PLAIN_LINE_SECONDS)
        if status.phase != phase or status.seconds - seconds >= pause:
            self._last_line = status.phase, status.seconds
            self.note(self._line(status))

    def _line(self, status: Status) -> str:
        buckets = count(len(status.triage.new_buckets), "new bucket") + _since_bucket(status)
        if status.phase == "triage":
            steps = count(status.triage.remaining, "step")
            return f"triage {clock(status.seconds)}  {steps} left, {buckets}"
        blocks = "" if status.blocks is None else f"{status.blocks:,} blocks, "
        return (
            f"fuzzing {clock(status.seconds)}  {status.tally.calls:,} calls ({_rate(status)}), "
            f"{blocks}{buckets}, {count(status.tally.restarts, 'restart')}; "
            f"time: {shares_text(status.tally.time_spent)}"
        )

    def _progress(self, status: Status) -> tuple[str, float, str]:
        seconds, calls = self._settings.seconds, self._settings.calls
        if status.phase == "triage":
            steps = status.triage.done + status.triage.remaining
            left = f"{clock(status.seconds)}, {count(status.triage.remaining, 'step')} left"
            return "Triage", status.triage.done / max(steps, 1), left
        done = max(
            status.seconds / seconds if seconds else 0, status.tally.calls / calls if calls else 0
        )
        return "Fuzzing", done, clock(status.seconds) + (f" of {clock(seconds)}" if seconds else "")

    def _panel(self, status: Status) -> Group:
        label, done, timing = self._progress(status)
        bar = Table.grid(padding=(0, 2))
        bar.add_row(Text(label.ljust(9), "bold"), ProgressBar(1, done, width=36), Text(timing))
        accepted = status.tally.accepted / max(status.tally.calls, 1)
        kinds = kinds_text(Counter(bucket.kind for bucket in status.triage.new_buckets))
        facts = Table.grid(padding=(0, 2))
        for name, text in (
            (
                "calls",
                f"{status.tally.calls:,} ({_rate(status)}), "
                f"{accepted:.0%} accepted, {count(status.tally.restarts, 'restart')}",
            ),
            (
                "overloads",
                f"{status.overloads_called:,} of {len(status.operators):,} called, "
                f"{status.overloads_accepted:,} accepted a call",
            ),
            ("coverage", "off" if status.blocks is None else count(status.blocks, "block")),
            (
                "buckets",
                f"{len(status.triage.new_buckets)} new{_since_bucket(status)}"
                + (f": {kinds}" if kinds else ""),
            ),
            ("time", shares_text(status.tally.time_spent)),
        ):
            facts.add_row(Text(name, "dim"), Text(text))
        recent = [
            Text(
                printable(f"{bucket.id}  {bucket.kind:15}  {bucket.title}"),
                no_wrap=True,
                overflow="ellipsis",
            )
            for bucket in status.triage.new_buckets[-_RECENT_BUCKETS:]
        ]
        return Group(bar, facts, Text(), *recent)
