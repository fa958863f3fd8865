"""Whatever an operator, a log or a user says stays text."""

import ast
import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from helpers import HOSTILE, hostile_bucket
from optriage.export.issue import fenced, prose

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP = st.lists(
    st.sampled_from([*"`*_[]()<>&\\!#@|~ \n\x1ba", "```", "`a`", "http://a.b", "&lt;"])
).map("".join)


@pytest.fixture
def bucket(store):
    return hostile_bucket(store)


@pytest.mark.parametrize(
    "command", ["list", "list --by cause", "list --csv", "show ID", "repro ID --format issue"]
)
def test_no_control_character_reaches_the_terminal(opfuzz, bucket, command):
    printed = opfuzz(*command.replace("ID", bucket).split()).stdout
    assert "HYPERLINK" in printed and printed.replace("\n", "").isprintable()


@pytest.mark.parametrize("format_", ["script", "pytest", "unittest"])
def test_a_message_adds_no_code_to_a_script(opfuzz, bucket, format_):
    tree = ast.parse(opfuzz("repro", bucket, "--format", format_).stdout)
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    assert "torch" in names and not names & {"injected", "HYPERLINK"}


def test_no_cell_starts_a_formula(opfuzz, bucket):
    _, row = csv.reader(io.StringIO(opfuzz("list", "--csv").stdout))
    assert f"'{HOSTILE[:10]}" in [cell[:11] for cell in row]
    assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) for cell in row)


def test_an_issue_has_only_our_own_markup(opfuzz, bucket):
    text = opfuzz("repro", bucket, "--format", "issue").stdout
    blocks = MARKDOWN.parse(text)
    inline = {child.type for block in blocks for child in block.children or ()}
    assert inline <= {"text", "code_inline"}
    assert [block.info for block in blocks if block.type == "fence"] == ["python", "text"]
    assert "A fuzzer found this" in text and "torch: 2.0" in text


@given(MARKUP)
def test_any_text_stays_prose_or_inside_its_fence(text):
    _, line, _ = MARKDOWN.parse(f"Says {prose(text)}.")
    assert {child.type for child in line.children} <= {"text", "code_inline"}
    assert not any("@a" in child.content.split() for child in line.children if child.type == "text")
    assert [block.type for block in MARKDOWN.parse(fenced(text, "text"))] == ["fence"]
