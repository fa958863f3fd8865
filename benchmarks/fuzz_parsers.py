"""Fuzzes opfuzz's own readers with Atheris. Any exception but InputError is a bug.

    python benchmarks/fuzz_parsers.py log -max_total_time=120
    python benchmarks/fuzz_parsers.py case -max_total_time=120

`case` also covers crash files and baselines. Other flags are libFuzzer's, and its corpus goes into
the current folder.
"""

import gc
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path

import atheris

from opfuzz._workflows.ingest.logs import finding_in
from optriage.base.errors import InputError
from optriage.case.codec import (
    case_from_crash_file,
    case_from_json,
    from_json,
    is_crash_file,
    pack,
    to_crash_file,
    to_json,
)
from optriage.case.complexity import complexity
from optriage.case.model import Case
from optriage.evidence.cryptic_rules import USUAL_RULES
from optriage.finding.model import Finding
from optriage.finding.stack import listed_frames
from optriage.logs.decoding import decode
from optriage.logs.failures import read_failures
from optriage.oracle.judging import sentence, title
from optriage.oracle.signature import signature
from optriage.smoke.baseline import baseline_from_text, baseline_text

_TESTS = Path(__file__).resolve().parents[1] / "tests"


def read_log(data: bytes) -> None:
    try:
        text = decode(data)
    except InputError:
        return
    for finding in filter(None, (finding_in(one, USUAL_RULES) for one in read_failures(text))):
        assert title(finding) and sentence(finding) and signature(finding).encode()
        listed_frames(finding)
        assert signature(from_json(to_json(finding), Finding)) == signature(finding)


def _cases_in(data: bytes) -> list[Case]:
    if is_crash_file(data):
        return [case_from_crash_file(data)]
    if not data.startswith(b"opfuzz baseline"):
        return [case_from_json(data)]
    baseline = baseline_from_text(data.decode(errors="replace"), "fuzzed")
    baseline_text(baseline).encode()
    return [case for entry in baseline.entries for case in entry.cases]


def read_case(data: bytes) -> None:
    try:
        cases = _cases_in(data)
    except InputError:
        return
    for case in cases:
        complexity((case,))
        assert to_json(case_from_json(to_json(case))) == to_json(case)
        assert pack(case_from_crash_file(to_crash_file(case))) == pack(case)


def _samples(reader: str) -> Iterator[bytes]:
    if reader == "log":
        yield from map(Path.read_bytes, (_TESTS / "logs").iterdir())
        return
    yield (_TESTS / "format-1" / "baseline.txt").read_bytes()
    for line in (_TESTS / "format-1" / "corpus.jsonl").read_bytes().splitlines():
        yield from (line, to_crash_file(case_from_json(line)))


def _instrument_our_code() -> None:
    """Atheris's import hook misses an editable install."""
    for found in gc.get_objects():
        if inspect.isfunction(found) and (found.__module__ or "").startswith(
            ("opfuzz", "optriage")
        ):
            atheris.instrument_func(found)


def main() -> None:
    readers = {"log": read_log, "case": read_case}
    if len(sys.argv) < 2 or sys.argv[1] not in readers:
        sys.exit(__doc__)
    corpus = Path(f"{sys.argv[1]}-corpus")
    corpus.mkdir(exist_ok=True)
    for number, sample in enumerate(_samples(sys.argv[1])):
        (corpus / str(number)).write_bytes(sample)
    flags = ["-timeout=10", "-max_len=8192", *sys.argv[2:]]
    _instrument_our_code()
    atheris.Setup([sys.argv[0], str(corpus), *flags], readers[sys.argv[1]])
    atheris.Fuzz()


if __name__ == "__main__":
    main()
