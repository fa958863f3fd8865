"""A smoke on an extension with ordinary mistakes, and on the same one mended."""

import re

import pytest

from helpers import ROOT

pytestmark = pytest.mark.needs_runtime
LOAD = "--load", ROOT / "native/ops/mistakes.py"


def test_a_smoke_finds_mistakes_that_need_telling_values(opfuzz, planted):
    names = "row_products", "total", "midpoint", "square", "reverse"
    flags = "--calls", 25000, "--seed", 1, "--jobs", 1, "--without-check", "execution"
    opfuzz("smoke", *LOAD, *flags, *(f"--ops=mistakes::{name}" for name in names), status=1)
    found = {(b["check"], re.split(r"::|\.", b["operators"][0])[1]) for b in opfuzz.json("list")}
    checks = "derivatives", "width", "width", "contract", "forms"
    assert found == {*zip(checks, names, strict=True)}


def test_mended_it_passes_and_its_gaps_are_shown(opfuzz, planted):
    said = opfuzz("smoke", *LOAD, env={"OPFUZZ_PLANTED_DEFECTS": ""})
    assert re.search(r"there is no backward: .*mistakes::total", said.stdout + said.stderr)
    assert opfuzz.json("list") == []
    assert "it has no forward-mode rule" in opfuzz("ops", *LOAD, "--gaps", "*softmax_rows").stdout
