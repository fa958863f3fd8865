import contextlib
import functools
import json
import os
import sqlite3
import subprocess
import sys
import textwrap
import time
from importlib.metadata import version
from pathlib import Path

import pytest
from click.testing import CliRunner

from opfuzz._campaign.triage_queue import TriageQueue
from opfuzz._cli import run_command
from opfuzz._generation.generator import generate
from opfuzz._generation.mutator import Mutator
from opfuzz._generation.rng import Rng
from optriage.base.errors import InputError
from optriage.case.codec import to_json, to_plain
from optriage.case.model import Case, Tensor
from optriage.case.schema import Operator, Parameter, Type
from optriage.evidence.outcome import Detectors, Frame, Outcome
from optriage.finding.codec import finding_from_json
from optriage.finding.model import Environment, Finding
from optriage.finding.runner import Trial
from optriage.store.reader import Reader

ROOT = Path(__file__).resolve().parents[1]
_REQUIREMENT = f"torch=={version('torch').partition('+')[0]}"
ON_PINNED_TORCH = _REQUIREMENT in (ROOT / "constraints.txt").read_text().split()
ENVIRONMENT = Environment("2.0", "abc", "3.11", "Linux", "AVX2", "0.1")
_WITHOUT_WORKERS = "list show repro report stats mark join split rebucket merge".split()  # noqa: SIM905


class Opfuzz:
    """Runs the real command in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder

    def start(self, *arguments, env=None, **options):
        return subprocess.Popen(
            [sys.executable, "-m", "opfuzz", *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def __call__(self, *arguments, status=0, env=None):
        words = [*map(str, arguments)]
        if words[0] in _WITHOUT_WORKERS and not env and not {"--verbose", "--log"} & {*words}:
            return self._in_this_process(words, status)
        process = self.start(*arguments, env=env)
        try:
            stdout, stderr = process.communicate(timeout=400)
        finally:
            process.kill()
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def _in_this_process(self, words, status):
        """Saves starting an interpreter, which is most of the time that such a command takes."""
        with contextlib.chdir(self.folder), CliRunner().isolation() as (stdout, stderr, _):
            ended = run_command(words)
            sys.stderr.flush()
            result = subprocess.CompletedProcess(
                words, ended, stdout.getvalue().decode(), stderr.getvalue().decode()
            )
        assert ended == status, result.stderr
        return result

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def error(self, *arguments, status=2):
        result = self(*arguments, status=status)
        assert result.stdout == ""
        line, *more = result.stderr.splitlines()
        assert line.startswith("Error: ") and not more, result.stderr
        return line

    @functools.cached_property
    def finished_list(self):
        """For a database that no longer changes."""
        return self.json("list")

    def bucket_of(self, operator):
        """`mix:gain` names the one of an operator's buckets that overruns that argument."""
        operator, _, argument = operator.partition(":")
        its = [b for b in self.finished_list if f"planted::{operator}" in b["operators"]]
        (bucket,) = [b for b in its if not argument or f"`{argument}`" in b["description"]]
        return bucket

    def python(self, script):
        (self.folder / "repro.py").write_text(script)
        command = [sys.executable, "repro.py"]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=60)

    def pytest(self, env=None, traceback="line"):
        command = [sys.executable, "-m", "pytest", "-q", f"--tb={traceback}"]
        command += ["-p", "no:cacheprovider"]
        environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | (env or {})
        run = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True)
        return run.stdout.decode()

    def unittest(self, methods):
        body = textwrap.indent("\n\n".join(methods), "    ")
        header = "import unittest, torch\nclass Suite(unittest.TestCase):"
        return self.python(f"{header}\n{body}\nunittest.main()").stderr


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)
    return result


def read_until(process, text):
    return next(line for line in process.stderr if text in line)


def children(pid):
    if not Path("/proc/self/task").exists():
        pytest.skip("needs /proc")
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += map(int, listing.read_text().split())
    return found


def descendants(pid):
    return [p for child in children(pid) for p in (child, *descendants(child))]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def saved_stats(opfuzz):
    try:
        with Reader.open(opfuzz.folder / "opfuzz.db") as store:
            return store.stats()
    except (InputError, sqlite3.Error):
        return None


def holds(given, expected):
    """Later versions may add fields."""
    if isinstance(expected, dict):
        return all(key in given and holds(given[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(given) == len(expected) and all(map(holds, given, expected))
    return given == expected


def floats(*shape, values=(0.0,), **fields):
    return Tensor("float32", shape, values, **fields)


def planted_case(name, **args):
    return Case(f"planted::{name}", args)


def found_by(job, *cases, **detectors):
    return job.run(Trial(cases, Detectors(**detectors))).finding


def ends_quietly(job, *cases, **detectors):
    """Says how the last call ended, having made sure that it was made and gave no finding."""
    outcome, findings = job.run(Trial(cases, Detectors(**detectors)))
    assert findings == ()
    return outcome.ending


def aten(name, backward=False, **args):
    return Case(f"aten::{name}", args, backward)


def triage_in(store, catalog, job, *cases, **detectors):
    own_faults = []
    queue = TriageQueue(store, catalog, own_faults.append)
    recorded = queue.record(found_by(job, *cases, **detectors))
    queue.work_off(job)
    assert own_faults == []
    parted = recorded.finding and store.finding(recorded.finding).bucket
    return store.bucket(parted or store.resolve(recorded.bucket))


def record(store, finding, environment=ENVIRONMENT):
    return store.record(finding, environment, schema)


def crash(*functions, operator="aten::f", library="libtorch_cpu.so", kind="crash", **fields):
    """A made-up finding. `fields` are those of its outcome, as they are stored."""
    frames = tuple(Frame(function, library) for function in functions)
    outcome = {"ending": "died", "signal": "SIGSEGV", "frames": frames} | fields
    stored = {"kind": kind, "cases": [Case(operator, {"self": floats(1)})], "device": "cpu"}
    return finding_from_json(to_json(to_plain(stored | {"detectors": {}, "outcome": outcome})))


def schema(name):
    return Operator(name, f"{name}(Tensor self)", (Parameter("self", Type("tensor")),))


HOSTILE = (
    '=HYPERLINK("x") \x1b[2J\r</pre></td><img src=x onerror="injected=1">'
    "<script>injected=1</script> ``` [a](b) **b** '''\"\"\"\u2028injected() \u202e\x00"
)


def hostile_bucket(store):
    outcome = Outcome("raised", message=f"RuntimeError: {HOSTILE}\ninjected()")
    finding = Finding(
        "cryptic-error", crash().cases, "cpu", Detectors(), outcome, "cryptic-error", "it is odd"
    )
    bucket = record(store, finding).bucket
    store.bucketing.mark(bucket, "note", HOSTILE)
    store.bucketing.mark(bucket, "reported", "javascript:injected=1")
    return bucket


PICKY = """\
import torch

@torch.library.custom_op("mine::picky", mutates_args=())
def picky(x: torch.Tensor) -> torch.Tensor:
    if x.dim() != 1:
        raise ValueError("picky: x must be a vector, see E17")
    return torch.zeros(1)
"""
PICKY_RULE = "[[cryptic]]\nname = 'code'\npattern = 'E17'\nwhy = 'a bare code'\n"


def mutants(catalog, name, count, seed=0, avoid=None):
    operator, rng = catalog.operators[name], Rng(seed, catalog.build.dtypes)
    mutator = Mutator(operator)
    for number in range(count):
        if number % 4 == 0:
            case = generate(rng, operator)
        case, _ = mutator.mutate(rng, case, avoid or {}) or (case, None)
        yield case
