"""The gallery's bugs on the CPU. tests/cuda has those on the simulator."""

import re

import pytest

from gallery import GALLERY, assert_fails_as_stated, each_script
from helpers import ROOT


@pytest.mark.needs_runtime
@each_script("cpu")
def test_it_fails_as_it_says(script, tmp_path):
    assert_fails_as_stated(script, tmp_path)


def test_the_page_lists_each_script():
    listed = re.findall(
        r"\(\.\./examples/gallery/(\S+\.py)\)", (ROOT / "docs/gallery.md").read_text()
    )
    assert set(listed) == {str(script.relative_to(GALLERY)) for script in GALLERY.rglob("*.py")}
