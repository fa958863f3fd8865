"""Finds the faults in a user's operator that are torch's to mend."""

import functools
import mmap
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from optriage.case.exotic import is_exotic, with_ordinary_tensors
from optriage.case.model import Case, Mkldnn
from optriage.case.tree import map_dense, walk
from optriage.evidence.error_messages import gist, mask
from optriage.evidence.frames import faults_in_torch
from optriage.evidence.internal_asserts import MARKER
from optriage.evidence.outcome import Outcome
from optriage.finding.model import Finding
from optriage.finding.runner import Verdict
from optriage.oracle.judging import needs_of
from optriage.oracle.signature import signature

_TORCHS_ASSERT = re.compile(rf'{MARKER} at "?[^"\n]*?\b(?:aten/src|ATen|c10|caffe2|torch/\w+)/')
# Any operator of torch's says this of a number that its tensor's dtype cannot hold.
_OVERFLOW = re.compile(r"without overflow|multiplication overflow|Overflow when unpacking")
# What torch's accessors say to native code that has not checked its tensor.
_ACCESSOR = re.compile(r"expected scalar type|TensorAccessor|data pointer|ArrayRef|[Uu]ndefined")
_LEAST_FRAGMENT = 8


@functools.lru_cache(maxsize=1024)
def _is_text_of(libraries: tuple[str, ...], message: str) -> bool:
    """Whether one of them holds the longest part of it that does not vary."""
    fragment = max(re.split(r"\b[NT]\b|[\[\]'\"]", mask(gist(message))), key=len).strip()
    if len(fragment) < _LEAST_FRAGMENT:
        fragment = gist(message) + "\0"
    for path in libraries:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
            if image.find(fragment.encode()) >= 0:
                return True
    return False


def _arose_in_torch(finding: Finding, users_libraries: tuple[str, ...]) -> bool:
    outcome = finding.outcome
    if outcome.ending in ("died", "timed-out") and not outcome.access.kernel:
        return faults_in_torch(outcome.death.frames)
    if finding.kind == "internal-assert":
        return outcome.blame.raised_in != "users-raise" and bool(
            _TORCHS_ASSERT.search(outcome.message)
        )
    if finding.kind == "cryptic-error":
        in_users_code = outcome.blame.raised_in in ("users-code", "wrapper")
        is_accident = in_users_code and "python-internals" in finding.why
        is_theirs = is_accident or outcome.blame.raised_in == "users-raise"
        return not (is_theirs or _is_text_of(users_libraries, outcome.message))
    if finding.kind == "leak":  # torch's own handling of such tensors is far the likelier source
        return True
    # Nothing says where a bad result came from, but Python code computes none by itself.
    # And only a kernel that links oneDNN can read an mkldnn tensor, which few users' do.
    is_opaque = any(isinstance(value, Mkldnn) for _, value in walk(finding.case))
    return (is_opaque or not users_libraries) and not needs_of(finding).reference


def _is_only_wording(finding: Finding, users_libraries: tuple[str, ...]) -> bool:
    """Whether an operator of torch's has rightly rejected the call, in poor words."""
    message, raised_in = finding.outcome.message, finding.outcome.blame.raised_in
    if finding.kind != "cryptic-error":
        return False
    is_unchecked = _ACCESSOR.search(message) or "c++-library" in finding.why
    if raised_in == "wrapper" and users_libraries and is_unchecked:
        return False  # Python has only wrapped a kernel of the user's
    return bool(raised_in or _OVERFLOW.search(message))


def _asks_for_exotic(finding: Finding, ordinary: Outcome, users_libraries: tuple[str, ...]) -> bool:
    """Whether the user's own check takes the exotic call, and rejects the ordinary one."""
    if (finding.outcome.ending, ordinary.ending) != ("returned", "raised"):
        return False
    # For a conjugate or negative view, the dispatcher hands a kernel a copy with other strides.
    if not is_exotic(map_dense(finding.case, lambda t: replace(t, conj=False, neg=False))):
        return False
    return ordinary.blame.raised_in == "users-raise" or _is_text_of(
        users_libraries, ordinary.message
    )


def with_blame(
    finding: Finding, libraries: Sequence[str], run: Callable[[Case], Verdict]
) -> Finding:
    """Marks a finding of a user's operator if it is torch's. `run` makes other calls alike."""
    users = tuple(path for path in libraries if not Path(path).name.startswith("libtorch"))
    if not _arose_in_torch(finding, users):
        return finding
    blame = replace(finding.outcome.blame, passed_on="wording")
    if not _is_only_wording(finding, users):
        if not is_exotic(finding.case):
            return finding
        outcome, ordinary = run(with_ordinary_tensors(finding.case))
        fails_alike = signature(finding) in map(signature, ordinary)
        if fails_alike or outcome.ending == "not-run" or _asks_for_exotic(finding, outcome, users):
            return finding
        blame = replace(blame, passed_on="exotic")
    return replace(finding, outcome=finding.outcome.having(blame))
