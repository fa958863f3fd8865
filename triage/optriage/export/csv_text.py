"""Buckets as CSV."""

import csv
import datetime
import io
from collections.abc import Iterable

from optriage.base.text import printable
from optriage.store.records import Bucket

# A spreadsheet runs a cell that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@")


def _cell(name: str, value: object) -> str:
    if isinstance(value, float) and name.endswith("_seen"):
        return datetime.datetime.fromtimestamp(value, datetime.UTC).isoformat(timespec="seconds")
    if value is None or isinstance(value, bool):
        return {None: "", True: "true", False: "false"}[value]
    text = printable("; ".join(value) if isinstance(value, list) else str(value))
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def csv_text(buckets: Iterable[Bucket]) -> str:
    names, text = Bucket.__struct_fields__, io.StringIO()
    # Quoted throughout, since some spreadsheets split at a semicolon.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    text.write(",".join(names) + "\n")
    writer.writerows([_cell(name, getattr(bucket, name)) for name in names] for bucket in buckets)
    return text.getvalue()
