"""The cases that each release has stored open whole."""

import json

import pytest

from helpers import ROOT, holds
from opfuzz._catalog.seeds import read_seeds
from optriage.case.codec import case_from_crash_file, to_json


@pytest.mark.parametrize("folder", ["format-1", "format-2"])
def test_the_corpus_and_the_crash_file_open_whole(folder):
    stored = ROOT / "tests" / folder
    lines = (stored / "corpus.jsonl").read_text().splitlines()
    cases = read_seeds(stored / "corpus.jsonl")
    for case, line in zip(cases, lines, strict=True):
        assert holds(json.loads(to_json(case)) | {"version": 1}, json.loads(line))
    crashed = case_from_crash_file((stored / "crash-file").read_bytes())
    assert to_json(crashed) == to_json(cases[0])
