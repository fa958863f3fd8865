"""Sums a bucket up for listing."""

from collections.abc import Container, Sequence

from optriage.case.ordinary import why_odd
from optriage.case.schema import family
from optriage.checks import check_of
from optriage.finding.cause import Cause
from optriage.finding.model import KINDS, Finding
from optriage.finding.stack import listed_frames
from optriage.oracle.judging import excuse_for, sentence, title
from optriage.store.lifecycle import Sighting, fate
from optriage.store.records import (
    Bucket,
    Decided,
    Decision,
    Observed,
    StoredFinding,
    StoredReproducer,
)

_DECIDED: dict[str, Decided | None] = {"reported": "reported", "ignored": "ignored", "open": None}


def lead_among(
    findings: Sequence[StoredFinding], reproducer: StoredReproducer | None, mended: Container[str]
) -> StoredFinding:
    def standing(stored: StoredFinding) -> tuple[object, ...]:
        scripted = reproducer is not None and stored.id == reproducer.finding
        reruns = not stored.confirmed, -stored.reproduced, stored.step == "logged"
        return stored.id in mended, not scripted, *reruns, KINDS.index(stored.finding.kind)

    return min(findings, key=standing)


def _observed(findings: Sequence[StoredFinding], sightings: Sequence[Sighting]) -> Observed:
    if any(stored.confirmed for stored in findings):
        return fate(sightings) or "confirmed"
    return "flaky" if all(stored.tries for stored in findings) else "new"


def summary(
    findings: Sequence[StoredFinding],
    lead: StoredFinding,
    reproducer: StoredReproducer | None,
    cause: Cause | None,
    decisions: Sequence[Decision],
    sightings: Sequence[Sighting],
) -> Bucket:
    """Sums up a bucket, less its hits. `findings` and `decisions` come oldest first."""
    observed = _observed(findings, sightings)
    confirmed = [stored for stored in findings if stored.confirmed]
    worst = min(confirmed or findings, key=lambda s: (KINDS.index(s.finding.kind), s is not lead))
    # An operator whose only case never failed again may have been a bystander.
    failing = [stored for stored in findings if stored.reproduced or not stored.tries] or findings
    marks = [decision for decision in decisions if decision.action in _DECIDED]
    decided = _DECIDED[marks[-1].action] if marks else None
    urls = [mark.values[0] for mark in marks if mark.values]
    overtaken = decided == "reported" and observed in ("fixed", "regressed")
    via, verified = lead.finding.case.via, bool(reproducer and reproducer.verified)
    excuses = [excuse_for(stored.finding) for stored in findings if stored.id == stored.root]
    check = check_of(worst.finding)
    return Bucket(
        id=lead.bucket,
        kind=worst.finding.kind,
        detail=check.detail(worst.finding) if worst.finding.kind == "memory" else None,
        title=title(worst.finding),
        description=sentence(lead.finding),
        status=observed if overtaken else decided or observed,
        observed=observed,
        decided=decided,
        url=urls[-1] if urls else None,
        notes=[decision.values[0] for decision in decisions if decision.action == "note"],
        operators=_operators(sorted(failing, key=lambda stored: stored is not lead)),
        confirmed_operators=_operators(confirmed),
        devices=sorted({stored.finding.device for stored in findings}),
        hits=0,
        tries=lead.tries,
        reproduced=lead.reproduced,
        minimized=reproducer is not None,
        script=reproducer.form if reproducer else None,
        verified=verified,
        expected=all(excuses),
        expected_because=excuses[0].reason if excuses[0] and all(excuses) else None,
        frames=listed_frames(lead.finding),
        first_seen=findings[0].found,
        last_seen=0,
        public=via.title if via and verified else None,
        cause=cause.name if cause else None,
        cause_text=cause.sentence if cause else None,
        simulated=all(stored.finding.profile.simulated for stored in findings),
        check=check.name,
        rule=check.rule(worst.finding),
        change=lead.finding.change,
        oddity=oddity_of(lead.finding),
    )


def blame_on(origin: Finding, bucket: Bucket, lead: Finding) -> None:
    """Names a bucket after the operator whose fault its others pass on."""
    operator = origin.case.operator
    bucket.operators.sort(key=lambda name: family(name) != family(operator))
    if origin.kind == bucket.kind:
        bucket.title = title(origin)
    if family(lead.case.operator) != family(operator):
        bucket.description += f" It comes from {operator}."


def oddity_of(finding: Finding) -> str:
    if finding.log:
        return "its arguments are not known"
    return next(filter(None, map(why_odd, reversed(finding.cases))), "")


def _operators(findings: Sequence[StoredFinding]) -> list[str]:
    """Lists the operators of findings that were run, since a log's is only a guess."""
    return list(dict.fromkeys(s.finding.case.operator for s in findings if s.step != "logged"))
