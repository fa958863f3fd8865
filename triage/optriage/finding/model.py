"""A finding: one observed fault, never changed afterwards."""

import re
from typing import Literal, NamedTuple, TypeAlias, get_args

import msgspec

from optriage.base.text import type_of_device
from optriage.case.model import Case
from optriage.case.tree import path_text
from optriage.case.validity import problem_with
from optriage.environment.devices import DeviceProfile, profile_of
from optriage.environment.loads import Loads, stored_loads
from optriage.evidence.outcome import Detectors, Outcome

# Worst first.
Kind: TypeAlias = Literal[
    "memory", "crash", "wrong-result", "hang", "leak", "internal-assert", "mismatch",
    "cryptic-error",
]  # fmt: skip
KINDS: tuple[Kind, ...] = get_args(Kind)
# Guard pages turn one of these into the other.
CRASH_KINDS: tuple[Kind, ...] = ("memory", "crash")
# These are many and never depend on luck, so they are triaged last and with less effort.
MILD_KINDS: tuple[Kind, ...] = ("mismatch", "cryptic-error")
# Fuzzing gives these too little time to be sure. They are suspects until they are rerun.
SLOW_KINDS: tuple[Kind, ...] = ("hang", "leak")

# Most logs name neither an operator nor a version.
NO_OPERATOR, UNKNOWN = "unknown::unknown", "unknown"

# How a script shows a finding.
# plain: fails as it is. guarded: protects the overrun argument itself. opfuzz: needs `replay`.
Form: TypeAlias = Literal["plain", "guarded", "opfuzz"]
# The script of a regression fails on the build under test, and that of a fix on the other build.
Change: TypeAlias = Literal["regression", "fix"]


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Kind
    cases: tuple[Case, ...]  # the one that failed, after those that ran before it in its process
    device: str
    detectors: Detectors
    outcome: Outcome
    check: str
    why: str = ""  # for a cryptic error, what makes it so
    threshold: int | None = None  # the lowest value of its largest size at which the case fails
    log: str = ""  # the lines that it was read from. Its case then only names an operator.

    @property
    def device_type(self) -> str:
        return type_of_device(self.device)

    @property
    def profile(self) -> DeviceProfile:
        return profile_of(self.device)

    @property
    def torch_device(self) -> str:
        return self.profile.torch_device

    @property
    def is_valid_on_cpu(self) -> bool:
        """Whether its reference takes the call, which then has no second mistake to blur it."""
        reference = self.outcome.reference
        return reference is not None and reference.error is None

    @property
    def lacks_a_check(self) -> bool:
        """Whether it is a fault at some place in the code, which a check would have prevented."""
        return self.kind in CRASH_KINDS and self.check in ("crash", "device-fault")

    @property
    def change(self) -> Change | None:
        """What it is to the build under test, if it is a difference from another build."""
        contrast = self.outcome.contrast
        return None if contrast is None else "fix" if contrast.is_fix else "regression"

    @property
    def case(self) -> Case:
        return self.cases[-1]

    @property
    def argument(self) -> str:
        """The argument that was overrun, or an empty string."""
        overrun = self.outcome.access.overrun
        return path_text(overrun.argument) if overrun and overrun.argument else ""


class Reruns(NamedTuple):
    tries: int
    reproduced: int
    confirmed: bool


def problem_with_finding(finding: Finding) -> str | None:
    """Checks a finding from elsewhere, apart from its cases: its device and paths go in scripts."""
    outcome = finding.outcome
    if not finding.cases:
        return "it has no case"
    if not re.fullmatch(r"[a-z_][a-z0-9_]*(:\d+)?", finding.device, re.ASCII):
        return f"{finding.device!r} is no device"
    if finding.kind == "leak" and not (outcome.growth and outcome.growth.leaked > 0):
        return "it leaks nothing"
    paths = [evidence.argument for evidence in (outcome.access.overrun, outcome.flaw) if evidence]
    paths += [outcome.difference.product.path] if outcome.difference else []
    if relation := outcome.difference and outcome.difference.relation:
        paths += [*relation.arguments, relation.names, (relation.dtype or "none",)]
        for operator in filter(None, (relation.operator, relation.origin)):
            if problem := problem_with(Case(operator, {})):
                return problem
    for step in (step for path in paths for step in path if isinstance(step, str)):
        if not (step.isascii() and step.isidentifier()):
            return f"{step!r} is no part of an argument"
    return None


class Environment(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where findings were made."""

    torch: str
    torch_commit: str
    python: str
    platform: str
    cpu_capability: str
    opfuzz: str
    load_texts: tuple[str, ...] = msgspec.field(default=(), name="loads")
    hardware: str = ""  # the name of the device under test, unless that is the CPU

    @property
    def loads(self) -> Loads:
        return stored_loads(self.load_texts)
