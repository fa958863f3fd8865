import pytest
import torch
from hypothesis import find, given, settings

from opfuzz.strategies import Call, calls


@given(calls("aten::cat.default", mutate=False))
def test_unmutated_calls_are_valid(call):
    assert call.operator == "aten::cat"
    assert isinstance(call(), torch.Tensor)


@given(calls(torch.ops.aten.flip.default))
def test_a_call_prints_as_source_that_does_the_same(call):
    def ending(run):
        try:
            return run().shape
        except Exception as error:
            return type(error)

    assert ending(call) == ending(lambda: eval(repr(call)))


def test_mutation_reaches_broken_arguments():
    def is_empty(call):
        return call.arguments["self"].numel() == 0

    assert is_empty(find(calls("aten::mm.default"), is_empty, settings=settings(max_examples=1000)))


def test_an_operator_defined_in_this_process_has_calls():
    library = torch.library.Library("local", "DEF")
    library.define("twice(Tensor x, int[] dims) -> Tensor")
    library.impl("twice", lambda x, dims: x * 2, "CPU")
    assert set(find(calls("local::twice"), lambda call: True).arguments) == {"x", "dims"}


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="did you mean aten::softmax"):
        calls("softmx")
    with pytest.raises(ValueError, match="no overload aten::nope"):
        Call("nope")
    with pytest.raises(TypeError, match="do not fit"):
        Call("aten::neg", torch.ones(1), size=2)


HARNESS = """
import opfuzz, torch
from hypothesis import strategies as st
from opfuzz.strategies import Call

def valid(fill):
    return Call("planted::combination", torch.full((7, 1, 3, 5), fill), 23, "open sesame")

harness = opfuzz.Harness("combination", load={library!r}, seeds={seeds})
"""


def test_a_harness_supplies_a_strategy_as_its_seeds(opfuzz, planted):
    path = opfuzz.folder / "harness.py"
    path.write_text(HARNESS.format(library=planted, seeds="st.floats(-1, 1).map(valid)"))
    opfuzz("run", path, "--calls", 50, "--jobs", 1)
    assert opfuzz.json("stats")["accepted"] == 50
    path.write_text(HARNESS.format(library=planted, seeds="st.integers()"))
    assert "Call objects, not int" in opfuzz.error("run", path)
