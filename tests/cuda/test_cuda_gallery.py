"""The gallery's bugs in CUDA operators."""

from gallery import assert_fails_as_stated, each_script


@each_script("cuda")
def test_it_fails_as_it_says(script, tmp_path):
    assert_fails_as_stated(script, tmp_path)
