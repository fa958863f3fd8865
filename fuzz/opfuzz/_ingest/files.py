"""Tells what kind of file it has been given."""

from pathlib import Path

from opfuzz._ingest.calls import ingest_case
from opfuzz._ingest.cases import cases_in
from opfuzz._ingest.logs import ingest_log
from opfuzz._ingest.reading import Reading
from opfuzz._ingest.scripts import ingest_script
from opfuzz._workshop import Workshop
from optriage._codec import case_from_crash_file, is_crash_file
from optriage._errors import InputError
from optriage._logs.text import decode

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


def ingest_file(path: Path, workshop: Workshop, device: str, seconds: float) -> Reading:
    """Only a file that is named .py is ever run as code. Raises InputError if it is unreadable."""
    data = _contents(path)
    if is_crash_file(data):
        return ingest_case(case_from_crash_file(data), workshop, device)
    text = decode(data)
    if path.suffix.lower() == ".py":
        return ingest_script(path, workshop, device, seconds)
    if not (cases := cases_in(text, anywhere=False)):
        logged = ingest_log(text, workshop.store, workshop.rules)
        if logged.recorded or not (cases := cases_in(text, anywhere=True)):
            return logged
    readings = [ingest_case(case, workshop, device) for case in cases]
    recorded = tuple(one for reading in readings for one in reading.recorded)
    return Reading(recorded, "; ".join(dict.fromkeys(r.note for r in readings if r.note)))
