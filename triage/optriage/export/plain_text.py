"""A bucket as `opfuzz show` prints it."""

from collections.abc import Sequence

from optriage.base.text import count, indented, printable
from optriage.export.bucket_view import BucketView

_SHOWN_CASES = 12


def _section(heading: str, lines: Sequence[str]) -> list[str]:
    return ["", f"{heading}:", *indented(lines)] if lines else []


def _status(view: BucketView) -> list[str]:
    bucket = view.bucket
    if not bucket.decided and bucket.observed not in ("fixed", "regressed"):
        return []
    words = ", ".join(filter(None, (bucket.observed, bucket.decided)))
    return [f"Status: {words}" + (f" ({bucket.url})" if bucket.url else "")]


def plain_text(view: BucketView) -> str:
    bucket, finding, versions = view.bucket, view.finding, view.versions
    heading = [bucket.id, bucket.kind_text, view.operator, finding.device, view.reruns]
    if bucket.public:
        heading.append(f"public: {bucket.public}")
    lines = ["  ".join(heading), *view.facts, *_status(view)]
    lines += _section("Notes", [line for note in bucket.notes for line in note.split("\n")])
    if finding.log:
        lines += _section("Log", finding.log.split("\n"))
    else:
        script = view.script.rstrip("\n").split("\n")
        lines += _section(f"Reproducer ({view.script_state})", ["", *script])
    lines += _section("Frames", view.frames)
    others = view.other_cases
    shown = [line for other in others[:_SHOWN_CASES] for line in (other[0], f"    {other[1]}")]
    if len(others) > _SHOWN_CASES:
        shown.append(f"and {len(others) - _SHOWN_CASES} more; --json has them all")
    lines += _section("Other cases", shown)
    lines += _section("Rechecks", view.rechecks)
    wanted = ("torch {}", "torch"), ("{}", "hardware"), ("Python {}", "Python"), ("{}", "platform")
    where = ", ".join(form.format(versions[name]) for form, name in wanted if name in versions)
    hits = f"{count(bucket.hits, 'hit')} by the check {finding.check}"
    lines += ["", view.rank, f"{hits} on {where}" if where else hits]
    return "\n".join(map(printable, lines))
