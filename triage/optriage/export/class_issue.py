"""A class of buckets as one issue in Markdown, with one script that runs all its cases."""

from collections.abc import Sequence

from optriage.base.text import count, printable
from optriage.export.bucket_view import BucketView
from optriage.export.fix_classes import FIXES, call_of
from optriage.export.issue import fenced, prose
from optriage.finding.cause import CauseClass

_RUNNER = """\
for name, source in CASES.items():
    try:
        run = subprocess.run([sys.executable, "-c", source], capture_output=True, timeout=60)
    except subprocess.TimeoutExpired:
        print(f"{name}: still running after 60 s")
        continue
    said = run.stderr.decode(errors="replace").strip().rpartition("\\n")[2]
    if run.returncode < 0:
        print(f"{name}: {signal.Signals(-run.returncode).name}")
    else:
        print(f"{name}: {said if run.returncode else 'exit status 0'}")
"""


def _literal(source: str) -> str:
    """Writes a string that stays readable where it can."""
    return repr(source) if '"""' in source else f'r"""\n{source}"""'


def _label(view: BucketView) -> str:
    return printable(f"{view.bucket.id} {call_of(view.bucket)}")


def class_script(views: Sequence[BucketView]) -> str:
    """Writes a script that runs each reproducer in a process of its own, and says how it ends."""
    cases = [f"CASES[{_label(view)!r}] = {_literal(view.script)}" for view in views]
    return "\n\n".join(["import signal, subprocess, sys", "CASES = {}", *cases, _RUNNER])


def stands_alone(view: BucketView) -> bool:
    """Whether its script has been seen to fail, and needs nothing of opfuzz."""
    return view.bucket.verified and view.form != "opfuzz"


def _row(view: BucketView) -> str:
    bucket = view.bucket
    simulated = " (simulated)" if bucket.simulated else ""
    cells = bucket.id, call_of(bucket), bucket.description + simulated, bucket.cause_text or ""
    return f"| {' | '.join(map(prose, cells))} |"


def class_issue_text(name: CauseClass, views: Sequence[BucketView]) -> str:
    table = ["| Bucket | Call | Fault | Cause |", "|---|---|---|---|", *map(_row, views)]
    blocks = [
        f"# {count(len(views), 'fault')} with one class of cause: {name}",
        "### Describe the bug",
        *([f"One kind of change should mend them. {FIXES[name]}"] if name in FIXES else []),
        "\n".join(table),
    ]
    if scripted := [view for view in views if stands_alone(view)]:
        blocks += ["### To reproduce", fenced(class_script(scripted), "python")]
    if others := [view.bucket.id for view in views if not stands_alone(view)]:
        blocks.append(
            f"No script here has {', '.join(others)}, for want of one that fails in plain Python."
        )
    versions = (f"{what}: {text}" for view in views for what, text in view.versions.items())
    blocks += [
        "### Environment",
        fenced("\n".join(map(printable, dict.fromkeys(versions))), "text"),
        f"A fuzzer found these (opfuzz {prose(views[0].environment.opfuzz)}).",
    ]
    return "\n\n".join(blocks)
