"""Gives one store what another has learnt about a bucket."""

from optriage.finding.model import Reruns
from optriage.oracle.signature import signature
from optriage.store.reader import Reader
from optriage.store.records import StoredFinding
from optriage.store.writer import Writer


def _reruns(stored: StoredFinding) -> Reruns:
    return Reruns(stored.tries, stored.reproduced, stored.confirmed)


def copy_bucket(source: Reader, bucket: str, target: Writer) -> str:
    """Returns its id there. One that has a reproducer there only gains a hit, or a new case."""
    lead, reproducer = source.lead(bucket), source.reproducer(bucket)
    root, environment = source.finding(lead.root), source.environment(lead.environment)
    recorded = target.record(root.finding, environment, source.operator, source.part(root.id))
    origin = target.finding(recorded.finding) if recorded.finding else target.lead(recorded.bucket)
    if recorded.finding and root.tries:
        target.save_reruns(origin, _reruns(root))
    if lead.id != root.id and not target.reproducer(recorded.bucket):
        copy = target.save_derived(
            origin, lead.step, lead.finding, _reruns(lead), environment, source.operator
        )
        if cause := source.cause(lead.id):
            target.save_cause(copy, cause)
        if reproducer and reproducer.finding == lead.id:
            target.save_reproducer(reproducer._replace(finding=copy))
    known = set(target.signatures(recorded.bucket))
    for stored in source.findings(bucket):
        if signature(stored.finding) not in known and stored.id == stored.root:
            known.add(signature(stored.finding))
            target.add_twin(origin, stored.finding)
    return target.finding(origin.id).bucket
