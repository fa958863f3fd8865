"""Splits a log into its failures. One failure often prints several reports, one after another."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from optriage.case.schema import operator_of_call
from optriage.evidence.outcome import Death, Outcome
from optriage.finding.model import NO_OPERATOR
from optriage.logs.decoding import log_lines
from optriage.logs.formats import CRASHED_THREAD, FORMATS, Format

_STARTS = [(re.compile(row.start), row) for row in FORMATS]
# A quick filter: the first line of every format has one of these words.
_ANY_START = re.compile(
    r"(?i)error|exception|====|assert|fault|invalid|terminat|signal|stop|abort|free|alloc|corrupt"
    r"|detected|illegal|opfuzz|cudasim|crashed"
)
_EXCERPT_LINES, _EXCERPT_WIDTH = 40, 400
_TRACEBACK_LINES = 12
# Past this many lines of other output, a report is no longer the last one's sequel.
_MOST_LINES_BETWEEN = 120
_FROM_OPERATORS = re.compile(
    r"(?:torch\.[\w.]+|(?:Runtime|NotImplemented|Index|Value|Type)Error):|.*INTERNAL ASSERT FAILED"
)
_DEVICES = (
    ("mps", r"MPS|Metal|\bmps\b|MTL|Invalid device (?:load|store)|LLVM ERROR|command buffer"),
    ("cuda", r"(?i:cuda|cudnn|cublas|cufft|cusolver|cusparse)|\bHIP|by GPU|========= |thread: \["),
)


class Failure(NamedTuple):
    outcome: Outcome
    lines: tuple[str, ...]
    operator: str = NO_OPERATOR  # a guess
    # False for an exception that Python code raised itself.
    from_operator: bool = True

    @property
    def device(self) -> str:
        text = self.outcome.message if self.outcome.ending == "raised" else "\n".join(self.lines)
        if self.outcome.report and self.outcome.report.tool == "cudasim":
            return "cudasim"
        if self.outcome.report and self.outcome.report.tool == "AddressSanitizer":
            return "cpu"
        # A CUDA build's paths and libraries say nothing about where a call ran.
        if self.outcome.death.frames and not self.outcome.report and not self.outcome.message:
            frames = [frame for frame in self.outcome.death.frames if frame.function][:16]
            text = " ".join(f"{frame.function} {frame.library}" for frame in frames)
        return next((device for device, pattern in _DEVICES if re.search(pattern, text)), "cpu")

    @property
    def excerpt(self) -> str:
        return "\n".join(line[:_EXCERPT_WIDTH] for line in self.lines[:_EXCERPT_LINES])


def _records(lines: Sequence[str]) -> Iterator[tuple[int, Format, Sequence[str]]]:
    starts: list[tuple[int, Format]] = []
    for number, line in enumerate(lines):
        rows = (row for pattern, row in _STARTS if pattern.search(line))
        row = next(rows, None) if _ANY_START.search(line) else None
        if row and not (starts and _is_part_of(lines, starts[-1][0], number)):
            starts.append((number, row))
    for (start, row), (end, _) in zip(starts, [*starts[1:], (len(lines), None)], strict=False):
        yield start, row, lines[start : min(end, start + row.most_lines)]


def _is_part_of(lines: Sequence[str], start: int, number: int) -> bool:
    """Whether a line that could start a report belongs to the one from `start`."""
    first, line, distance = lines[start], lines[number], number - start
    if first.endswith("stopped"):
        return "stop reason" in line
    if "command buffer exited" in first:
        return distance == 2 and line.strip() == "Error:"
    if '"exception"' in first:
        return line.lstrip().startswith('"') and '"exception"' not in line
    if "Exception Type:" in first:
        in_header = distance < 24 and not any("Crashed:" in seen for seen in lines[start:number])
        return (in_header and "Exception Type:" not in line) or bool(re.match(CRASHED_THREAD, line))
    return distance == 1 and "terminate called" in first and "what():" in line


def _with_traceback(failure: Failure, before: Sequence[str]) -> Failure:
    """Adds what the traceback tells. `before` are the lines that lead up to the exception."""
    last = max((n for n, line in enumerate(before) if re.match(r'\s*File "', line)), default=None)
    ours = _FROM_OPERATORS.match(failure.outcome.message) is not None
    if last is None or len(before) - last > 4:
        return failure._replace(from_operator=ours)
    source = " ".join(line.strip() for line in before[last + 1 :])
    raised_by_hand = re.match(r"(?:raise|assert)\b", source) and "/torch/" not in before[last]
    # A device reports a fault at some later call.
    operator = None if failure.outcome.report else operator_of_call(source)
    lines = (*before[last:], *failure.lines)
    return Failure(failure.outcome, lines, operator or NO_OPERATOR, ours and not raised_by_hand)


def _joined(first: Failure, row: Format, second: Failure) -> Failure | None:
    """Joins two failures, if the second is only what the first led to."""
    before, after = first.outcome, second.outcome
    both = first._replace(lines=(*first.lines, *second.lines))
    if before.report and after.report:
        echo = after.report.tool == "driver" and after.report.fault == before.report.fault
        verdict = after.report.text.startswith("LLVM ERROR") and before.report.tool == "MLIR"
        if after.report.site == before.report.site and after.report.fault == before.report.fault:
            return first
        return both if echo or verdict else None
    if before.report and row.role == "exception":  # a dead context fails whatever comes next
        sticky = before.report.fault in ("assert", "bad-access") and before.ending != "died"
        return both if sticky and re.search(r"_STATUS_|launch failure", after.message) else None
    fatal = before.ending == "died" or bool(before.report and after.death.signal == "SIGABRT")
    if not fatal or before.death.signal not in (None, after.death.signal) or after.ending != "died":
        return None
    if row.role == "shell" or (before.report and "of type NSException" in second.lines[0]):
        return both
    # A stack that is printed by itself, with no word of a process stopping, is of another run.
    if row.role == "debugger" and not before.death.frames and "* thread" not in second.lines[0]:
        # glibc notices damage long after the write, in whichever code allocates next.
        frames = after.death.frames if before.report or "Assertion" in before.message else ()
        return both._replace(outcome=before.having(Death(after.death.signal, frames=frames)))
    return None


def read_failures(text: str) -> list[Failure]:
    lines = log_lines(text)
    failures: list[Failure] = []
    last_start = end = 0
    for start, row, own in _records(lines):
        if (outcome := row.read(own)) is None:
            continue
        failure = Failure(outcome, tuple(own))
        if row.role == "exception":
            failure = _with_traceback(
                failure, lines[max(last_start, start - _TRACEBACK_LINES) : start]
            )
        near = failures and start - end <= _MOST_LINES_BETWEEN
        if near and (joined := _joined(failures[-1], row, failure)):
            failures[-1] = joined._replace(lines=joined.lines[:_EXCERPT_LINES])
        else:
            failures.append(failure)
        last_start, end = start, start + len(own)
    return failures
