"""Scratch folders of commands that were killed."""

import os
import tempfile

import pytest

from opfuzz._files.scratch import scratch_folder


@pytest.mark.parametrize("removed", range(0, 40, 7))
def test_a_removal_that_is_cut_short_is_finished_later(tmp_path, monkeypatch, removed):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    abandoned = tmp_path / "opfuzz-killed"
    (abandoned / "worker").mkdir(parents=True)
    for name in (*map(str, range(20)), "opfuzz-scratch.lock", *(f"worker/{n}" for n in range(20))):
        (abandoned / name).touch()
    unlink, allowed = os.unlink, iter(range(removed))

    def unlink_until_killed(*arguments, **options):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        unlink(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", unlink_until_killed)
        with pytest.raises(KeyboardInterrupt), scratch_folder():
            pass
    with scratch_folder():
        pass
    assert list(tmp_path.iterdir()) == []
