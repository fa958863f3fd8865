import pytest

from helpers import HOSTILE, floats, planted_case
from optriage.base.errors import InputError
from optriage.base.text import printable
from optriage.confirm.recheck import CrashSummary
from optriage.evidence.outcome import Detectors
from optriage.smoke.baseline import Baseline, Entry, baseline_text, read_baseline, write_baseline


def entry(name, *comments):
    case = planted_case(name, self=floats(2, values=(float("inf"),)), word=HOSTILE)
    death, detectors = (
        CrashSummary("SIGSEGV", "read", "self", ("f", HOSTILE)),
        Detectors(guard="start"),
    )
    fields = "memory", "cpu", printable(HOSTILE), (f"v1 {name}", HOSTILE), death, "m.f", detectors
    return Entry("0123456789", *fields, (case, case), comments)


BASELINE = Baseline((entry("zebra", "# why it stays"), entry("ant")), ("# ours",))
TEXT = baseline_text(BASELINE)


def read(tmp_path, text):
    (tmp_path / "b.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_baseline(tmp_path / "b.txt")


def test_it_is_sorted_and_reads_back_whole(tmp_path):
    write_baseline(tmp_path / "b.txt", BASELINE)
    again = read_baseline(tmp_path / "b.txt")
    assert [one._replace(line=0) for one in again.entries] == [*reversed(BASELINE.entries)]
    assert [TEXT.split("\n")[one.line - 1][:7] for one in again.entries] == ["bucket "] * 2
    assert baseline_text(again) == TEXT and TEXT.replace("\n", "").isprintable()
    assert [path.name for path in tmp_path.iterdir()] == ["b.txt"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n  ", " \n\t").rstrip(),
        lambda text: text.replace("\n\n", "\n\n\n"),
    ],
)
def test_what_editors_do_changes_nothing(tmp_path, edit):
    assert baseline_text(read(tmp_path, edit(TEXT))) == TEXT


def test_no_comment_is_lost(tmp_path):
    text = TEXT.replace("\n  detectors", "\n  # inside\n  detectors", 1) + "# under\n\n# alone\n"
    baseline = read(tmp_path, text)
    assert [one.comments for one in baseline.entries] == [
        ("# inside",),
        ("# why it stays", "# under"),
    ]
    assert baseline.comments == ("# ours", "# alone")


def test_a_missing_or_empty_file_accepts_nothing(tmp_path):
    assert read_baseline(tmp_path / "none") == read(tmp_path, "") == Baseline()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("my thesis", "b.txt:1: this is not an opfuzz baseline"),
        (TEXT.replace("baseline 1", "baseline 3"), "b.txt:1: .* newer opfuzz"),
        (TEXT.replace("\nbucket", "\n<<<<<<< HEAD\nbucket", 1), "b.txt:4: a merge conflict"),
        (TEXT.replace("  title", "  titel", 1), "b.txt:5: 'titel .* no part of an entry"),
        (TEXT.replace(" memory ", " memo ", 1), "b.txt:4: 'memo' is not a kind"),
        (TEXT.replace("  case", "#"), "b.txt:4: this entry has no case"),
        (TEXT.replace('"start"', "7"), "b.txt:4: this entry's detectors is damaged"),
        (TEXT[:-20], "not a case"),
        (TEXT.encode("utf-16"), "not UTF-8"),
    ],
    ids=range(9),
)
def test_damage_is_named_with_its_line(tmp_path, text, said):
    with pytest.raises(InputError, match=said):
        read(tmp_path, text)
