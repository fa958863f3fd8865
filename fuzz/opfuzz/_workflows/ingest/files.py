"""Tells what kind of file it has been given."""

from pathlib import Path

from opfuzz._workflows.ingest.cases import cases_in
from opfuzz._workflows.ingest.logs import ingest_log
from opfuzz._workflows.ingest.result import IngestResult
from opfuzz._workflows.ingest.scripts import ingest_script
from opfuzz._workflows.ingest.suspects import ingest_case
from opfuzz._workflows.lazy_jobs import LazyJobs
from optriage.base.errors import InputError
from optriage.case.codec import case_from_crash_file, is_crash_file
from optriage.logs.decoding import decode

MOST_BYTES = 32 << 20


def _contents(path: Path) -> bytes:
    try:
        with open(0 if str(path) == "-" else path, "rb", closefd=str(path) != "-") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(str(error.strerror).lower()) from None
    if len(data) > MOST_BYTES:
        raise InputError(f"it is over {MOST_BYTES >> 20} MiB; pass its end, as with `tail -c 1M`")
    return data


def ingest_file(path: Path, jobs: LazyJobs, device: str, seconds: float) -> IngestResult:
    """Ingests a file, or raises InputError. Only one that is named .py is ever run as code."""
    data = _contents(path)
    if is_crash_file(data):
        return ingest_case(case_from_crash_file(data), jobs, device)
    text = decode(data)
    if path.suffix.lower() == ".py":
        return ingest_script(path, jobs, device, seconds)
    if not (cases := cases_in(text, anywhere=False)):
        logged = ingest_log(text, jobs.store, jobs.rules)
        if logged.recorded or not (cases := cases_in(text, anywhere=True)):
            return logged
    readings = [ingest_case(case, jobs, device) for case in cases]
    recorded = tuple(one for reading in readings for one in reading.recorded)
    return IngestResult(recorded, "; ".join(dict.fromkeys(r.note for r in readings if r.note)))
