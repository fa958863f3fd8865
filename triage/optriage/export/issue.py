"""A bucket as Markdown, to paste into an issue tracker."""

import re

from optriage.base.text import printable
from optriage.case.schema import base_name
from optriage.export.bucket_view import BucketView
from optriage.script.assemble import replay_command

# An argument's name in backticks stays code. So do words that a tracker would link or notify.
_CODE = re.compile(r"(`[\w.\[\]]+`|(?<!\w)[@#][\w-]+|\b(?:\w+://|www\.)[\w./:?=%#~-]+)")
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_MARKUP = re.compile(r"[\\`*|~$&<>]|(?<=\])[(:]|(?<![^\W_])_|_(?![^\W_])")


def prose(text: str) -> str:
    """Escapes text for the middle of a Markdown line, or its start if that is a letter."""

    def escaped(part: str) -> str:
        return _MARKUP.sub(lambda found: _ENTITIES.get(found[0], f"\\{found[0]}"), part)

    parts = _CODE.split(printable(text))
    # Two spans that touch would share their backticks.
    return "".join(
        f"`{part.strip('`')}`"
        if number % 2
        else escaped(part) or (" " if 0 < number < len(parts) - 1 else "")
        for number, part in enumerate(parts)
    )


def fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([fence + language, *map(printable, text.rstrip("\n").split("\n")), fence])


def _reproduction(view: BucketView) -> list[str]:
    if view.finding.log:
        return ["### Log", fenced(view.finding.log, "text")]
    blocks = ["### To reproduce", fenced(view.script, "python")]
    if view.form == "guarded":
        blocks.append(
            "`guarded` only moves a tensor against a protected page. Without it the stray access "
            "lands in neighbouring memory, mostly unnoticed."
        )
    command = replay_command(view.finding, view.environment.loads)
    if view.finding.profile.simulated:
        blocks += [
            "It is written for a GPU. With none, run it on the simulated one:",
            fenced(command, "sh"),
        ]
    elif view.form == "opfuzz":
        blocks += ["Plain Python may not notice. Use a memory checker, or:", fenced(command, "sh")]
    if not view.bucket.verified:
        blocks.append(f"This script is {prose(view.script_state.partition('; `')[0])}.")
    return blocks


def issue_text(view: BucketView) -> str:
    bucket, finding = view.bucket, view.finding
    simulated = " (simulated)" if bucket.simulated else ""
    subject = bucket.public or base_name(view.operator)
    blocks = [
        f"# {prose(f'{subject} on {finding.torch_device}{simulated}: {bucket.title}')}",
        "### Describe the bug",
        *map(prose, view.facts),
        *_reproduction(view),
    ]
    if view.frames:
        blocks += ["### Native frames", fenced("\n".join(view.frames), "text")]
    if others := [name for name in bucket.operators if name != finding.case.operator]:
        blocks += ["### Also fails in", fenced("\n".join(others), "text")]
    versions = [f"{name}: {text}" for name, text in view.versions.items()]
    versions += [f"rechecked on {line}" for line in view.rechecks]
    blocks += ["### Environment", fenced("\n".join(map(printable, versions)), "text")]
    tool = f"opfuzz {prose(view.environment.opfuzz)}, bucket {bucket.id}"
    if finding.log:
        blocks.append(
            f"A fuzzer's triage tool ({tool}) read this from a log, and has not rerun it."
        )
    else:
        blocks.append(f"A fuzzer found this ({tool}; {view.reruns}).")
    return "\n\n".join(blocks)
