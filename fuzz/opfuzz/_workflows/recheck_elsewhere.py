"""Rechecks findings in another environment, which needs to have nothing but torch."""

import functools
import importlib.metadata
import json
import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from opfuzz._catalog.build import describe_build, with_device
from opfuzz._catalog.gate import Gate
from opfuzz._catalog.operators import Catalog
from opfuzz._launch.script_runner import ScriptRunner
from opfuzz._native import runtime, self_test
from opfuzz._native.crash_report import read_death
from opfuzz._protocol.device_traits import DeviceTraits
from optriage.base.errors import CannotFuzz, InputError
from optriage.base.text import last_line
from optriage.case.schema import Operator, Parameter, Type
from optriage.checks.base.check import RETURNED
from optriage.confirm.recheck import Answer, answer_to, missing_target, wrongly_rejected
from optriage.confirm.verify_script import fails_as_stated
from optriage.environment.devices import profile_of
from optriage.environment.loads import Loads
from optriage.evidence.cryptic_rules import Rules
from optriage.evidence.device_reports import read_device_report
from optriage.evidence.outcome import Death, Detectors, Outcome
from optriage.evidence.simulator_reports import INCOMPLETE
from optriage.finding.model import Environment, Finding, Form
from optriage.finding.runner import ScriptRun
from optriage.finding.visibility import Capabilities, why_undetectable
from optriage.oracle.judging import judge, needs_of
from optriage.script.assemble import readiness_statements, script_parts
from optriage.store.reader import Reader
from optriage.store.records import StoredFinding

_READY = "ready to call"
_DESCRIBE = """\
import json, platform, torch
print(json.dumps([str(torch.__version__), torch.version.git_version, platform.python_version(),
                  platform.platform(), torch.backends.cpu.get_cpu_capability()]))
"""
_LIST_OPERATORS = """\
import json
schemas = {f"{s.name}.{s.overload_name}".rstrip("."): s for s in torch._C._jit_get_all_schemas()}
names = filter(schemas.__contains__, torch._C._dispatch_get_all_op_names())
print(json.dumps({n: [(a.name, str(a.type)) for a in schemas[n].arguments] for n in names}))"""
# The runtime is plain C and knows no version of Python or torch. It reports to standard output.
_GUARDS = """\
import ctypes
runtime = ctypes.PyDLL(None)
runtime.opfuzz_prepare_guards(ctypes.c_size_t(-1))
runtime.opfuzz_report_crashes(1, None)
runtime.opfuzz_find_stack_end()
runtime.opfuzz_begin_case({mode})
runtime.opfuzz_begin_call()"""


def _last_exception(run: ScriptRun) -> str:
    after_frames = re.split(r'(?m)^  File ".*\n(?: +.*\n)*', run.stderr)[-1].strip()
    return after_frames or f"it ended with {run.signal or f'status {run.exit_status}'}"


def _parameter(name: str, type_text: str) -> Parameter:
    """Reads a parameter, as far as it tells whether the operator reaches outside the process."""
    is_text = re.search(r"\bstr\b", type_text)
    return Parameter(name, Type("str") if is_text else Type("other", name=type_text))


class OtherPython:
    def __init__(
        self, python: str, scratch: Path, store: Reader, loads: Loads, rules: Rules
    ) -> None:
        self.python, self._scratch = python, scratch
        self._store, self._loads, self._rules = store, loads, rules
        self._runners: dict[str, ScriptRunner] = {}

    def close(self) -> None:
        for runner in self._runners.values():
            runner.close()

    def _run(self, script: str, device: str = "cpu") -> ScriptRun:
        profile = profile_of(device)
        kind = device if profile.has_driver or profile.simulated else "cpu"
        if kind not in self._runners:
            start: Any = "spawn" if profile.has_driver else "fork"
            traits = DeviceTraits(kind, start=start, caps_host=not profile.has_driver)
            self._runners[kind] = ScriptRunner(
                self._scratch, traits, python=self.python, preload=True
            )
        return self._runners[kind].run_in_fork(script, None)

    @functools.cached_property
    def environment(self) -> Environment:
        run = self._run(_DESCRIBE)
        try:
            fields = json.loads(last_line(run.stdout))
            fields += [importlib.metadata.version("opfuzz"), self._loads.stored]
            return Environment(*fields)
        except (ValueError, TypeError):
            raise InputError(f"{self.python} cannot run torch: {_last_exception(run)}") from None

    @functools.cached_property
    def _gate(self) -> Gate:
        """Builds a gate from that torch's own schemas, since stored ones could say anything."""
        run = self._run("\n".join(["import torch", *self._loads.statements, _LIST_OPERATORS]))
        if run.exit_status != 0:
            raise CannotFuzz(_last_exception(run).partition("\n")[0])
        operators = [
            Operator(name, "", tuple(_parameter(*argument) for argument in arguments))
            for name, arguments in json.loads(last_line(run.stdout)).items()
        ]
        operators += (Operator(target.operator, "", ()) for target in self._loads.targets)
        return Gate(operators, Catalog(describe_build()).public.functions)

    def _refusal(self, finding: Finding) -> str | None:
        try:
            return self._gate.refusal(*finding.cases)
        except CannotFuzz as error:
            return str(error)

    def _capabilities(self, finding: Finding) -> Capabilities:
        """Says what a script can detect by itself: it can guard an argument and poison memory."""
        guards = self_test.works(runtime.GUARDS) or finding.argument or finding.outcome.flaw
        sanitizer = bool(self._loads.sanitizer)
        return Capabilities(bool(guards), sanitizer, (), self._loads, self._rules)

    def lead_with_failing_case(self, bucket: str) -> None:
        """Makes a failing case the lead, as it was found: there is no worker to minimize it."""

    def _script(self, finding: Finding, detectors: Detectors | None) -> str:
        device, case = finding.device_type, finding.case
        has_guards = self_test.works(runtime.GUARDS)
        form: Form = "guarded" if finding.argument and not has_guards else "plain"
        loads = with_device(self._loads, device)
        parts = script_parts(finding, form, self._store.operator, loads)
        operator = self._store.operator(case.operator)
        lines = [*parts.imports, *parts.loads, *readiness_statements(finding, operator)]
        if case.backward:  # imported on first use, when it would use up the guarded slots
            lines.append("import torch.fx.experimental.symbolic_shapes")
        lines.append(f"print({_READY!r}, flush=True)")
        lines += [_GUARDS.format(mode=runtime.mode_bits(detectors))] if detectors else []
        return "\n".join([*lines, *parts.setup, *parts.failing, f"print({RETURNED!r})", ""])

    def recheck(self, stored: StoredFinding) -> Answer:
        finding, guards = stored.finding, self_test.works(runtime.GUARDS)
        if reason := (
            why_undetectable(needs_of(finding), self._capabilities(finding))
            or missing_target(finding, self._store.operator, self._loads)
            or self._refusal(finding)
        ):
            return Answer("could not run", reason)
        watched = (
            guards
            and finding.outcome.ending == "died"
            and not (finding.profile.has_driver and finding.profile.built_in)
        )
        return self._answer(finding, finding.detectors if watched else None)

    def _answer(self, finding: Finding, detectors: Detectors | None) -> Answer:
        run = self._run(self._script(finding, detectors), finding.device_type)
        if _READY not in run.stdout:
            return Answer("could not run", _last_exception(run).partition("\n")[0])
        trouble = INCOMPLETE.findall(run.stderr) if finding.profile.simulated else []
        if trouble and not fails_as_stated(finding, run):
            return Answer("could not run", trouble[-1])
        if RETURNED in run.stdout and not finding.outcome.report:
            return Answer("passes")
        death = Death(run.signal, run.exit_status)
        died = read_death(run.stdout if detectors else "", None, death, run.stderr)
        if detectors and died.access.needs_alignment and not detectors.aligned:
            return self._answer(finding, replace(detectors, aligned=True))
        if run.signal == "SIGALRM":
            outcome = Outcome("timed-out")
        elif run.signal or (RETURNED not in run.stdout and "Traceback" not in run.stderr):
            if finding.kind == "hang" and fails_as_stated(finding, run):
                return Answer("same fault")
            outcome = died
        elif finding.kind != "internal-assert" and fails_as_stated(finding, run):
            return Answer("same fault")
        elif RETURNED in run.stdout:
            return Answer("passes")
        else:
            report = read_device_report(run.stderr) if finding.profile.simulated else None
            outcome = Outcome("raised", message=_last_exception(run)).having(report)
        verdict = judge(finding.cases, finding.device, finding.detectors, outcome, self._rules)
        answer = answer_to(finding, verdict, self._capabilities(finding))
        if answer.result == "passes" and needs_of(finding).acceptance:
            return wrongly_rejected(outcome)
        return answer._replace(finding=None)
