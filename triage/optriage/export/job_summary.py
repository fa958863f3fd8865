"""A smoke as Markdown, for a CI job's summary page."""

from optriage.base.text import count
from optriage.export.issue import fenced, prose
from optriage.smoke.result import SmokeBucket, SmokeResult

# GitHub drops a summary of over 1 MiB.
_MOST_BUCKETS, _MOST_REMARKS = 30, 100


def bucket_markdown(bucket: SmokeBucket) -> str:
    heading = f"Bucket {bucket.id}, {bucket.kind} in {bucket.operator} on {bucket.device}"
    blocks = [f"### {prose(heading)}", *map(prose, bucket.facts)]
    return "\n\n".join([*blocks, fenced(bucket.reproducer, "python")])


def _more(left_out: int, noun: str) -> list[str]:
    return [f"The log has {count(left_out, f'more {noun}')}."] if left_out > 0 else []


def job_summary_text(result: SmokeResult) -> str:
    shown, remarks = result.with_standing("new") + result.with_standing("added"), result.remarks
    blocks = [f"## opfuzz smoke. {prose(result.headline)}"]
    if result.overloads:
        blocks.append(prose(f"Made {result.totals}"))
    blocks += [*map(bucket_markdown, shown[:_MOST_BUCKETS])]
    blocks += _more(len(shown) - _MOST_BUCKETS, "bucket")
    if calls := [f"- {prose(f'{one.name}: {one.summary}')}" for one in result.overloads]:
        blocks += ["### Calls", "\n".join(calls[:_MOST_REMARKS])]
        blocks += _more(len(calls) - _MOST_REMARKS, "overload")
    if remarks:
        blocks += ["### Remarks", "\n".join(f"- {prose(r)}" for r in remarks[:_MOST_REMARKS])]
    return "\n\n".join(blocks + _more(len(remarks) - _MOST_REMARKS, "remark")) + "\n\n"
