"""The interface of a check, with the defaults that suit most."""

import abc
import re
from typing import ClassVar, Literal, NamedTuple

from optriage.base.text import shorten
from optriage.case.model import Case
from optriage.case.schema import Operator, base_name, family, is_torchs, namespace_of
from optriage.evidence.cryptic_rules import Rules, why_cryptic
from optriage.evidence.device_reports import read_device_report
from optriage.evidence.error_messages import error_site, gist, is_out_of_memory, mask
from optriage.evidence.frames import without_wrapper_suffixes
from optriage.evidence.outcome import Outcome
from optriage.evidence.support_gaps import is_support_gap, is_the_machines_lack
from optriage.finding.expected import Excuse, general_excuse
from optriage.finding.model import NO_OPERATOR, Finding, Kind
from optriage.finding.runner import ScriptRun
from optriage.finding.stack import faulting_function
from optriage.finding.visibility import Needs

RETURNED = "the call returned"  # a script prints it, where nothing else would tell
QUOTED_WIDTH = 160
# Enough of a message to tell its origin; its tail tends to quote the arguments.
SITE_CHARACTERS = 60
_QUOTED_SOURCE = re.compile(r"(?m)^  File .*\n    .*")


class Evidence(NamedTuple):
    """What a check judges. The outcome holds no other check's signs."""

    case: Case
    outcome: Outcome
    rules: Rules

    @property
    def answerable_error(self) -> str | None:
        """The error, if the device has to answer for its words.

        It does not for a lack of memory or tools, a support gap, a fault of the device, a rejection
        that the CPU makes as well, or a call that trips the CPU up too.
        """
        outcome, operator = self.outcome, self.case.operator
        message, reference = outcome.message, outcome.reference
        if outcome.ending != "raised" or outcome.allocation_failed or is_out_of_memory(message):
            return None
        # The kernels behind a borrowed operator answer for their errors when they are called.
        if outcome.device.borrowed or outcome.report or outcome.device.lost:
            return None
        if reference is None:
            return None if is_the_machines_lack(message) else message
        shared = reference.error is not None and (
            error_site(reference.error, operator) == error_site(message, operator)
            or why_cryptic(reference.error)
        )
        return None if shared or is_support_gap(message, operator) else message


class Site(NamedTuple):
    """Where a fault is. A place in the code needs no namespace: it is one bug for any caller."""

    name: str
    namespace: str = ""


def operator_site(finding: Finding, more: str = "") -> Site:
    """Identifies a fault by its operator's family."""
    operator = finding.case.operator
    return Site(f"{family(operator)}{more}", namespace_of(operator))


def message_site(finding: Finding, text: str) -> Site:
    """Identifies a fault by a message, which all of torch's namespaces may share."""
    operator = finding.case.operator
    is_shared = is_torchs(operator) or operator == NO_OPERATOR
    return Site(text, "torch" if is_shared else namespace_of(operator))


class Failing(NamedTuple):
    """The last part of a reproducer."""

    statements: list[str]
    imports: tuple[str, ...] = ()
    cleanup: str = ""  # a function that a test has to call afterwards
    has_subprocess: bool = False  # it needs the script's imports and loads, as `preamble`


class Check(abc.ABC):
    """One way to look at a call. It judges, and then identifies, words and scripts a finding."""

    # "signs" are what its observer in the worker answers with. The others need no observer.
    looks_at: ClassVar[Literal["signs", "calls", "errors", "device calls"]] = "signs"
    is_audit: ClassVar[bool] = False  # it has calls of its own, with telling values

    def __init__(self, name: str) -> None:
        self.name = name

    @abc.abstractmethod
    def judge(self, evidence: Evidence) -> Kind | None:
        """Returns the kind of the finding, if there is one."""

    def why(self, evidence: Evidence) -> str:
        """Gives a reason to store with the finding, where that depends on the user's rules."""
        return ""

    def is_in_doubt(self, evidence: Evidence) -> bool:
        """Whether a call that ended its process without a finding may have broken its rule."""
        return False

    def excuse(self, finding: Finding) -> Excuse | None:
        """Says why the finding is to be stored as expected, and not as a bug."""
        return general_excuse(finding)

    @abc.abstractmethod
    def rule(self, finding: Finding) -> str:
        """Names the rule that was broken. Each has buckets of its own."""

    def site(self, finding: Finding) -> Site:
        return operator_site(finding)

    def former_site(self, finding: Finding) -> Site:
        """Gives the site that an earlier opfuzz gave it, which a baseline may hold."""
        return self.site(finding)

    def needs(self, finding: Finding) -> Needs:
        """Says what an environment must have for a quiet call to prove that the fault is gone."""
        outcome = finding.outcome
        return Needs(
            checks=(self.name,),
            guards=outcome.access.in_guard_pool or outcome.access.kind == "free",
            sanitizer=outcome.is_from_sanitizer,
            kernels=not outcome.died_in_host_code,
            checker=finding.detectors.checker,
        )

    @abc.abstractmethod
    def title(self, finding: Finding) -> str:
        """Gives a few words that hold for the whole bucket."""

    @abc.abstractmethod
    def sentence(self, finding: Finding) -> str:
        """Says what this one call does wrong."""

    def detail(self, finding: Finding) -> str | None:
        """Refines the kind `memory`, as with read or write."""
        return None

    def script(self, finding: Finding, operator: Operator, call: list[str]) -> Failing:
        """Writes statements that fail while the fault is there. `call` is the plain call."""
        return Failing(call)

    def complaint(self, finding: Finding) -> str | None:
        """Gives the start of the script's AssertionError, or None if the call fails by itself."""
        return None

    def expected_failure(self, finding: Finding) -> str:
        """Says how the script fails, for its comment."""
        outcome = finding.outcome
        if self.complaint(finding) is not None:
            return "AssertionError"
        if outcome.access.kernel:
            return "a report of that access"
        if outcome.report and outcome.report.tool == "cudasim":
            return "a report of that"
        plain = {"raised": "that error", "returned": "that report"}
        return plain.get(outcome.ending) or outcome.death.signal or "no output"

    def shows_in(self, finding: Finding, run: ScriptRun) -> bool:
        """Whether a run of the script has failed in that way."""
        outcome, death = finding.outcome, finding.outcome.death
        killed_by_checker = finding.detectors.checker and death.signal in ("SIGSEGV", "SIGBUS")
        if outcome.report and not killed_by_checker:
            return bool(read_device_report(run.stdout + run.stderr, {outcome.report.fault}))
        if (complaint := self.complaint(finding)) is not None:
            error = f"\nAssertionError: {complaint}".removesuffix(": ")
            return run.exit_status == 1 and error in run.stderr
        if outcome.ending == "raised":
            said = mask(gist(outcome.message))[:SITE_CHARACTERS]
            # A traceback quotes the line that raises, which may hold words that it did not raise.
            return run.exit_status == 1 and said in mask(_QUOTED_SOURCE.sub("", run.stderr))
        if death.signal is None:
            return run.exit_status == death.exit_status and RETURNED not in run.stdout
        # Inside the call: neither in the guard helper nor later, when the interpreter shuts down.
        in_call = 'repro.py", line' in run.stderr and " in guarded\n" not in run.stderr
        on_mac = (run.signal, death.signal) == ("SIGBUS", "SIGSEGV")  # at a protected page
        return (run.signal == death.signal or on_mac) and in_call

    def fixed_error(self, finding: Finding) -> str | None:
        """Gives a pattern for the error that the call raises once it is fixed, if that is known."""
        return None


def quoted(message: str | None) -> str:
    said = gist(message or "") or (message or "").strip()
    return f'"{shorten(said, QUOTED_WIDTH)}"'


def titled(fault: str, finding: Finding) -> str:
    """Makes a title from the name of a fault, and its kernel, function or operator."""
    outcome = finding.outcome
    place = (outcome.report and outcome.report.site) or faulting_function(finding)
    if not place and finding.case.operator == NO_OPERATOR:
        said = outcome.report.text if outcome.report else outcome.message.rpartition("\n")[2]
        return shorten(f"{fault}: {said}".removesuffix(": "), 90)
    return f"{fault} in {short_name(place or finding.case.operator)}"


def short_name(function: str) -> str:
    return function.removeprefix("at::native").removeprefix("::")


def code_site(finding: Finding) -> Site:
    """Identifies a fault by its function, or with no frame by its operator and last words."""
    if function := faulting_function(finding):
        return Site(without_wrapper_suffixes(function))
    outcome, operator = finding.outcome, base_name(finding.case.operator).removesuffix("_")
    line = outcome.message.strip().split("\n")[0 if outcome.ending == "raised" else -1]
    return Site(f"{operator}: {mask(line)[:SITE_CHARACTERS]}")
