"""Finds the new rejections that come with a fix.

A check that is added against a crash also rejects calls that the other build happened to survive.
"""

from collections.abc import Iterable

from optriage.case.codec import pack
from optriage.case.model import Case
from optriage.case.schema import family
from optriage.checks import AGAINST_CHECK
from optriage.finding.model import CRASH_KINDS, Finding
from optriage.store.reader import Reader


def _check_in(finding: Finding) -> object:
    return AGAINST_CHECK.site(finding), family(finding.case.operator)


def rejections_of_fixes(store: Reader, seeds: Iterable[Case]) -> dict[str, str]:
    """Maps each such bucket to that of its fix. A check that rejects a seed goes too far."""
    findings = [s for bucket in store.buckets() if bucket.change for s in store.findings(bucket.id)]
    fixes = {
        _check_in(stored.finding): stored.bucket
        for stored in findings
        if stored.confirmed
        and stored.finding.change == "fix"
        and stored.finding.kind in (*CRASH_KINDS, "hang")
    }
    rejections = [s for s in findings if AGAINST_CHECK.rule(s.finding) == "new-rejects"]
    valid = {*map(pack, seeds)} if fixes and rejections else set()
    too_strict = {stored.bucket for stored in rejections if pack(stored.finding.case) in valid}
    return {
        stored.bucket: fixes[_check_in(stored.finding)]
        for stored in rejections
        if _check_in(stored.finding) in fixes and stored.bucket not in too_strict
    }
