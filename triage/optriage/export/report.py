"""Writes a database as static pages that need no network."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from optriage.base.atomic_files import write_whole
from optriage.base.errors import InputError
from optriage.base.text import count, is_web_address, printable, printable_lines, type_of_device
from optriage.case.schema import base_name
from optriage.export import charts
from optriage.export.bucket_view import BucketView
from optriage.finding.model import KINDS
from optriage.store.reader import Reader
from optriage.store.records import Bucket

_TEMPLATES = Path(__file__).with_name("templates")
_MARK = '<meta name="generator" content="opfuzz">'
_ASSETS = ("opfuzz.css", "opfuzz.js")
_BUCKET_PAGE = re.compile(r"[0-9a-f]+\.html")


@dataclass
class Support:
    """Of one overload on one device."""

    calls: int = 0
    accepted: int = 0
    gaps: list[str] = field(default_factory=list)
    buckets: list[str] = field(default_factory=list)


def _support(store: Reader, buckets: Sequence[Bucket]) -> dict[str, dict[str, Support]]:
    table: dict[str, dict[str, Support]] = defaultdict(lambda: defaultdict(Support))
    for (operator, device), (calls, accepted) in store.calls_by_device().items():
        table[operator][device] = Support(calls, accepted)
    for operator, gaps in store.support_gaps().items():
        for gap in gaps:
            table[operator][gap.device].gaps.append(gap.message)
    for bucket in buckets:
        for device in {type_of_device(device) for device in bucket.devices}:
            for operator in bucket.operators:
                table[operator][device].buckets.append(bucket.id)
    return {operator: dict(table[operator]) for operator in sorted(table)}


def _without_controls(value: object) -> object:
    """Spells out control characters. Every value goes through this before it is escaped."""
    if type(value) is str and not value.isprintable():
        return printable_lines(value)
    return value


def _with_code(text: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        finalize=_without_controls,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {"with_code": _with_code, "base_name": base_name, "counted": count}
    environment.tests["web_address"] = is_web_address
    return environment


def _is_ours(page: Path) -> bool:
    with page.open("rb") as file:
        return _MARK.encode() in file.read(1024)


def _prepare(folder: Path, kept: set[str]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; --out takes a folder")
    for page in (folder / "index.html", folder / "support.html"):
        if page.exists() and page.stat().st_size and not _is_ours(page):
            raise InputError(f"{page} is not from an opfuzz report; choose another --out")
    (folder / "buckets").mkdir(parents=True, exist_ok=True)
    for page in (folder / "buckets").iterdir():
        if _BUCKET_PAGE.fullmatch(page.name) and page.stem not in kept and _is_ours(page):
            page.unlink()


def write_report(store: Reader, folder: Path) -> int:
    """Returns how many buckets it shows at first."""
    buckets, templates = store.buckets(), _templates()
    listed = [bucket for bucket in buckets if bucket.listed_by_default]
    _prepare(folder, {bucket.id for bucket in buckets})

    def write(name: str, template: str, **values: object) -> None:
        page = templates.get_template(template).render(root="../" * name.count("/"), **values)
        write_whole(folder / name, page.encode())

    for name in _ASSETS:
        write_whole(folder / name, (_TEMPLATES / name).read_bytes())
    for bucket in buckets:
        write(f"buckets/{bucket.id}.html", "bucket.html", view=BucketView(store, bucket))
    support = _support(store, listed)
    devices = sorted({device for row in support.values() for device in row})
    write("support.html", "support.html", support=support, devices=devices)
    causes = Counter(bucket.cause for bucket in listed if bucket.cause)
    write(
        "index.html",
        "index.html",
        buckets=buckets,
        listed=listed,
        stats=store.stats(),
        causes=sorted(causes.items(), key=lambda item: (item[0] == "unknown", -item[1])),
        choices={
            "kind": [kind for kind in KINDS if any(bucket.kind == kind for bucket in buckets)],
            "status": sorted({status for bucket in buckets for status in bucket.statuses}),
            "device": sorted({device for bucket in buckets for device in bucket.devices}),
            "cause": sorted({bucket.cause for bucket in buckets if bucket.cause}),
        },
        charts=charts.charts(store.progress(), listed),
        chart_size=(charts.WIDTH, charts.HEIGHT),
    )
    return len(listed)
