"""The walk-through of docs/kernels.md, as it is written, from its second block on."""

import json
import re
import shutil
import subprocess

from helpers import ROOT


def test_it_goes_from_red_to_green(tmp_path, toolkit):
    text = (ROOT / "docs/kernels.md").read_text().split("\n## ")[1]
    _, failing, mending = re.findall(r"(?s)```sh\n(.*?)```", text)
    (promised,) = re.findall(r"(?s)```text\n(.*?)```", text)
    folder = shutil.copytree(ROOT / "examples/kernel", tmp_path / "flip")

    def run(commands):
        shell = ["bash", "-ec", commands]
        return subprocess.run(
            shell, cwd=folder, env=toolkit | {"LIBRARY_PATH": ""}, capture_output=True, text=True
        )

    red = run(failing)
    assert red.returncode == 1, red.stderr
    printed = red.stdout.replace(f"{folder}/", "").split("\n")
    assert [line for line in promised.splitlines() if line not in printed] == []
    (alert,) = json.loads((folder / "smoke.sarif").read_text())["runs"][0]["results"]
    place = alert["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == ("flip.cu", 9)
    green = run(mending)
    assert green.returncode == 0, green.stdout + green.stderr


def test_the_workflow_takes_the_same_steps():
    workflow = (ROOT / "examples/kernel/workflow.yml").read_text()
    failing = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/kernels.md").read_text())[2]
    assert all(line.removeprefix("export ") in workflow for line in failing.splitlines())
