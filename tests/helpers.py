import json
import os
import subprocess
import sys
import time
from pathlib import Path

from optriage._case import Case, Tensor
from optriage._finding import Environment, Finding
from optriage._outcome import Detectors, Frame, Outcome
from optriage._runner import Trial
from optriage._schema import Operator, Parameter, Type

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = Environment("2.0", "abc", "3.11", "Linux", "AVX2", "0.1")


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
        process = self.start(*arguments, env=env)
        try:
            stdout, stderr = process.communicate(timeout=400)
        finally:
            process.kill()
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def error(self, *arguments, status=2):
        result = self(*arguments, status=status)
        assert result.stdout == ""
        (line,) = result.stderr.splitlines()
        assert line.startswith("Error: ")
        return line

    def bucket_of(self, operator):
        (bucket,) = [b for b in self.json("list") if f"planted::{operator}" in b["operators"]]
        return bucket

    def python(self, script):
        (self.folder / "repro.py").write_text(script)
        command = [sys.executable, "repro.py"]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=60)


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)
    return result


def floats(*shape, values=(0.0,), **fields):
    return Tensor("float32", shape, values, **fields)


def planted_case(name, **args):
    return Case(f"planted::{name}", args)


def found_by(job, *cases, **detectors):
    return job.run(Trial(cases, Detectors(**detectors))).finding


def crash(*functions, operator="aten::f", library="libtorch_cpu.so", kind="crash", **outcome):
    frames = tuple(Frame(function, library) for function in functions)
    fields = {"ending": "died", "signal": "SIGSEGV", "frames": frames} | outcome
    case = Case(operator, {"self": floats(1)})
    return Finding(kind, (case,), "cpu", Detectors(), Outcome(**fields))


def schema(name):
    return Operator(name, f"{name}(Tensor self)", (Parameter("self", Type("tensor")),))
