"""Coverage and bugs over time, as points for the report to draw."""

import bisect
import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from optriage.store.records import Bucket, Progress

WIDTH, HEIGHT = 400, 120
_MOST_POINTS = 400


class Chart(NamedTuple):
    title: str
    points: str  # as SVG takes them
    top: str
    end: str


def _duration(seconds: float) -> str:
    size, unit = next((u for u in ((3600, "h"), (60, "min")) if seconds >= 2 * u[0]), (1, "s"))
    return f"{seconds / size:.3g} {unit}"


def _chart(title: str, samples: Sequence[tuple[float, int]], end: float) -> Chart:
    top = max(value for _, value in samples)
    shown = [(0, 0), *samples[:: math.ceil(len(samples) / _MOST_POINTS)], samples[-1]]
    shown.append((end, samples[-1][1]))
    points = (f"{WIDTH * x / end:.1f},{HEIGHT * (1 - y / top):.1f}" for x, y in shown)
    return Chart(title, " ".join(points), f"{top:,}", _duration(end))


def charts(progress: Sequence[Progress], buckets: Sequence[Bucket]) -> list[Chart]:
    """Draws progress over the campaigns, which follow one another without the time in between."""
    blocks, starts, spans, end, most = [], [], [], 0.0, 0
    for _, group in groupby(progress, key=lambda sample: sample.campaign):
        samples = list(group)
        for sample in samples:  # a smoke or a new build counts its blocks from nothing
            most = max(most, sample.blocks)
            blocks.append((end + sample.seconds, most))
        starts.append(samples[0].started)
        spans.append((end, samples[-1].seconds))
        end += samples[-1].seconds

    def fuzzed_by(time: float) -> float:
        campaign = bisect.bisect(starts, time) - 1
        offset, seconds = spans[campaign]
        return offset + min(time - starts[campaign], seconds) if campaign >= 0 else 0.0

    if not end:
        return []
    times = sorted(fuzzed_by(bucket.first_seen) for bucket in buckets)
    found = [(time, number) for number, time in enumerate(times, 1)]
    series = ("Buckets over time", found), ("Coverage over time, in blocks", blocks)
    return [_chart(title, values, end) for title, values in series if any(y for _, y in values)]
