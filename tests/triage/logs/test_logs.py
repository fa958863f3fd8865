"""Each sample in logs/ is made up, and its first line states how it has to be read."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import ROOT
from opfuzz._workflows.ingest.files import MOST_BYTES
from opfuzz._workflows.ingest.logs import finding_in
from optriage.evidence.cryptic_rules import Rules
from optriage.finding.stack import listed_frames
from optriage.logs.decoding import decode
from optriage.logs.failures import read_failures
from optriage.oracle.judging import sentence, title
from optriage.oracle.signature import signature

SAMPLES = {p.stem: p.read_text().split("\n", 1) for p in sorted((ROOT / "tests/logs").iterdir())}
PUBLIC_LOGS = sorted((ROOT.parent / "shared" / "logs").glob("*.log"))


def findings(data):
    found = (finding_in(failure, Rules()) for failure in read_failures(decode(data)))
    return [finding for finding in found if finding]


def reading(data):
    return [(finding.kind, signature(finding)) for finding in findings(data)]


def each_line(form):
    return lambda text: "\n".join(form.format(line) for line in text.split("\n")).encode()


DISGUISES = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "colours": each_line("\x1b[1;31m{}\x1b[0m"),
    "GitHub": each_line("2026-03-14T09:26:53.5897932Z {}"),
    "Jenkins": each_line("[2026-03-14T09:26:53.589Z] {}"),
    "torchrun": each_line("[rank3]: {}"),
    "quoted": each_line("> {}"),
    "fenced": lambda text: f"It broke:\n\n```console\n{text}\n```\nAny idea?".encode(),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_reads_as_it_states(name):
    expected, text = SAMPLES[name]
    kind, device, frame = (word.strip() for word in expected.removeprefix("expect:").split("|"))
    (finding,) = findings(text.encode())
    assert (finding.kind, finding.device) == (kind, device)
    assert listed_frames(finding)[:1] == [frame] * bool(frame)


@pytest.mark.parametrize("disguise", DISGUISES)
def test_a_disguised_log_reads_the_same(disguise):
    for text in [text for _, text in SAMPLES.values()] + [p.read_text() for p in PUBLIC_LOGS]:
        assert reading(DISGUISES[disguise](text)) == reading(text.encode()), text


def test_several_failures_in_one_log_are_each_read():
    texts = [text for _, text in SAMPLES.values()]
    assert reading("\n".join(texts).encode()) == [reading(text.encode())[0] for text in texts]


@settings(max_examples=300)
@given(st.sampled_from(sorted(SAMPLES)), st.integers(0, 900), st.text(max_size=5))
def test_a_cut_end_gives_no_more_than_the_whole(name, length, noise):
    found = findings(f"log\n{SAMPLES[name][1][:length]}{noise}".encode() + b" " * 100)
    assert len(found) <= 2 and all(title(f) and sentence(f) and signature(f) for f in found)


def test_a_real_fatal_error_is_read(tmp_path):
    (tmp_path / "dies.py").write_text(
        "import os\ndef work():\n    os.kill(os.getpid(), 11)\nwork()"
    )
    run = subprocess.run(
        [sys.executable, "-X", "faulthandler", tmp_path / "dies.py"], capture_output=True
    )
    (finding,) = findings(run.stderr)
    assert (finding.outcome.death.signal, listed_frames(finding)) == ("SIGSEGV", ["dies.py:work"])


def test_one_bug_from_two_tools_is_one_bucket_which_needs_no_call(opfuzz):
    for name in ("asan", "gdb"):
        (opfuzz.folder / name).write_text(SAMPLES[name][1])
    opfuzz("ingest", "asan", "gdb")
    (bucket,) = opfuzz.json("list")
    assert (bucket["kind"], bucket["hits"], bucket["status"]) == ("memory", 2, "new")
    assert "heap-buffer-overflow" in opfuzz("show", bucket["id"]).stdout
    assert "### Log" in opfuzz("repro", bucket["id"], "--format", "issue").stdout
    for command in ("repro", "minimize", "sweep"):
        assert "read from a log" in opfuzz.error(command, bucket["id"])


def test_a_file_that_cannot_be_read_is_named_and_the_others_are_read(opfuzz):
    files = {
        "empty": b"",
        "binary": bytes(range(256)),
        "huge": b"x" * (MOST_BYTES + 1),
        "cut": b"opfuzz case 1\n\x82",
        "clear": b"RuntimeError: mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)",
        "quiet": b"all 12 tests passed",
        "good": SAMPLES["gdb"][1].encode(),
    }
    for name, data in files.items():
        (opfuzz.folder / name).write_bytes(data)
    entries = json.loads(opfuzz("ingest", "missing", ".", *files, "--json", status=2).stdout)
    said = ["no such file", "directory", "empty", "binary", "over 32 MiB", "damaged"]
    assert all(words in entry["error"] for words, entry in zip(said, entries, strict=False))
    assert "a clear error" in entries[-3]["note"] and "no failure" in entries[-2]["note"]
    assert [len(entry["buckets"]) for entry in entries] == [0] * 8 + [1]


def test_a_command_buffer_that_failed_for_want_of_memory_is_no_finding():
    start = SAMPLES["command_buffer"][1] + "\tError: \n\t(null)\n\t"
    assert len(findings(f"{start}Internal Error (0000000e:Internal Error)".encode())) == 1
    assert findings(f"{start}Insufficient Memory (00000008)".encode()) == []
