"""show and repro."""

import textwrap
from pathlib import Path

import click
import msgspec

from opfuzz._cli.listing import kind_text
from opfuzz._cli.options import bucket_argument, db_option, json_option, print_json, say
from optriage._describe import sentence
from optriage._finding import Form
from optriage._messages import gist
from optriage._minimize import is_scriptable
from optriage._script import write_script
from optriage._source import CallWriter
from optriage._store.reader import Reader
from optriage._store.records import Bucket, StoredFinding
from optriage._text import count, printable, shorten

_SHOWN_FRAMES = 12
_SHOWN_CASES = 12
_FORMS = {
    "plain": "fails in plain Python",
    "guarded": "fails in plain Python, with its own guard page",
    "opfuzz": "needs `opfuzz replay`",
}


def script_for(store: Reader, bucket: str) -> tuple[str, str]:
    """The bucket's script, and how far it can be trusted."""
    lead, reproducer = store.lead(bucket), store.reproducer(bucket)
    finding, loads = lead.finding, store.environment(lead.environment).loads
    form: Form = "guarded" if finding.argument else "plain" if is_scriptable(finding) else "opfuzz"
    if finding.detectors.checker:
        form = "opfuzz"
    state = f"not minimized or run yet; `opfuzz minimize {bucket}` does both"
    if reproducer:
        form = reproducer.form
        state = (
            f"minimized; {_FORMS[form] if reproducer.verified else 'did not fail when it was run'}"
        )
    # Written anew from the checked case: text in a database is never passed on as code.
    return write_script(finding, form, store.operator, loads), state


def _distinct_cases(findings: list[StoredFinding]) -> list[StoredFinding]:
    """For each operator and overrun argument, the case that has come furthest."""
    best: dict[tuple[str, str], StoredFinding] = {}
    for stored in sorted(findings, key=lambda s: (s.confirmed, s.step == "minimized")):
        if stored.reproduced or not stored.tries:
            best[stored.finding.case.operator, stored.finding.argument] = stored
    return [best[key] for key in sorted(best)]


def _bucket_lines(store: Reader, bucket: Bucket) -> list[str]:
    lead, reproducer = store.lead(bucket.id), store.reproducer(bucket.id)
    finding, environment = lead.finding, store.environment(lead.environment)
    reruns = f"reproduced {bucket.reproduced}/{bucket.tries}" if bucket.tries else "not rerun yet"
    heading = (bucket.id, kind_text(bucket), finding.case.operator, finding.device, reruns)
    lines = ["  ".join(heading), sentence(finding)]
    if len(finding.cases) > 1:
        lines.append(f"Needs {count(len(finding.cases) - 1, 'earlier call')} in the same process.")
    if finding.outcome.phase == "backward":
        lines.append("Happens in the backward pass.")
    if reproducer and reproducer.shows_when_aligned is False:
        lines.append(
            "Seen only unaligned: at torch's 64-byte alignment this case reads padding, "
            "and its result does not change."
        )
    reference = finding.outcome.reference
    if reference and finding.kind != "mismatch" and finding.outcome.ending == "raised":
        said = f'rejects it with "{gist(reference.error)}"' if reference.error else "accepts it"
        lines.append(f"With every argument on the CPU, torch {said}.")
    if bucket.expected_because:
        lines.append(f"Expected: {bucket.expected_because}")
    script, state = script_for(store, bucket.id)
    lines += ["", f"Reproducer ({state}):", "", *textwrap.indent(script, "    ").splitlines()]
    if frames := finding.outcome.frames[:_SHOWN_FRAMES]:
        lines += ["", "Frames:"]
        for frame in frames:
            inside = f" [{frame.lambda_owners[0]}]" if frame.lambda_owners else ""
            lines.append(f"    {frame.function or hex(frame.offset)}{inside}  ({frame.library})")
    others = [s for s in _distinct_cases(store.findings(bucket.id)) if s.id != lead.id]
    if others:
        lines += ["", "Other cases:"]
    for stored in others[:_SHOWN_CASES]:
        other = stored.finding
        call = CallWriter(
            other.case, store.operator(other.case.operator), other.device_type
        ).one_line()
        lines += [f"    {sentence(other)}", f"        {shorten(call, 300)}"]
    if len(others) > _SHOWN_CASES:
        lines.append(f"    and {len(others) - _SHOWN_CASES} more; --json has them all")
    hardware = environment.hardware or environment.cpu_capability
    found = f"{count(bucket.hits, 'hit')} on torch {environment.torch} ({hardware})"
    return [*lines, "", f"{found}, Python {environment.python}, {environment.platform}"]


def print_bucket(store: Reader, bucket_id: str) -> None:
    (bucket,) = store.buckets(only=bucket_id)
    click.echo("\n".join(map(printable, _bucket_lines(store, bucket))))


@click.command("show")
@bucket_argument
@db_option
@json_option
def show_command(bucket_id: str, db: Path, as_json: bool) -> None:
    """Show one bucket: the fault, its reproducer, frames and cases.

    ID is a bucket's id, or the start of one. Example: opfuzz show 3f9a
    """
    with Reader.open(db) as store:
        bucket_id = store.resolve(bucket_id)
        if not as_json:
            print_bucket(store, bucket_id)
            return
        (bucket,) = store.buckets(only=bucket_id)
        lead, reproducer = store.lead(bucket_id), store.reproducer(bucket_id)
        findings = [
            stored._asdict() | {"description": sentence(stored.finding)}
            for stored in store.findings(bucket_id)
        ]
        details = {
            "description": sentence(lead.finding),
            "reproducer": script_for(store, bucket_id)[0],
            "minimize_seconds": reproducer and reproducer.minimize_seconds,
            "shows_when_aligned": reproducer and reproducer.shows_when_aligned,
            "signatures": store.signatures(bucket_id),
            "environment": store.environment(lead.environment),
            "lead": lead.id,
            "findings": findings,
        }
        print_json(msgspec.structs.asdict(bucket) | details)


@click.command("repro")
@bucket_argument
@db_option
@click.option(
    "--format", "format_", type=click.Choice(["script"]), default="script", help="What to write."
)
def repro_command(bucket_id: str, db: Path, format_: str) -> None:
    """Print a script that shows a bucket's fault.

    Example: opfuzz repro 3f9a > repro.py && python repro.py
    """
    with Reader.open(db) as store:
        bucket_id = store.resolve(bucket_id)
        script, state = script_for(store, bucket_id)
        reproducer = store.reproducer(bucket_id)
    if not (reproducer and reproducer.verified):
        say(f"Note: this script is {state}.")
    click.echo("\n".join(map(printable, script.splitlines())))
