import json
import math
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import floats
from optriage.base.errors import InputError
from optriage.case.codec import case_from_json, pack, to_json, unpack_case
from optriage.case.dtypes import DTYPES
from optriage.case.model import Case, Complex, Tensor, elements_as, with_shape
from optriage.case.sparse import SPARSE_LAYOUTS, is_well_formed, sparse_like
from optriage.case.tree import with_value

numbers = st.integers(-(2**63), 2**64 - 1) | st.floats() | st.booleans()
tensors = st.builds(
    lambda dtype, shape, values: Tensor(dtype, tuple(shape), elements_as(tuple(values), dtype)),
    st.sampled_from(list(DTYPES)),
    st.lists(st.integers(0, 5), max_size=4),
    st.lists(numbers | st.builds(Complex, st.floats(), st.floats()), min_size=1, max_size=4),
)
items = st.none() | numbers | st.text() | tensors
names = st.sampled_from(["self", "dim", "type", "value", "version"])
cases = st.builds(
    Case, st.just("aten::f.x"), st.dictionaries(names, items | st.lists(items).map(tuple))
)


@given(cases)
def test_a_case_survives_both_encodings(case):
    text = to_json(case)
    json.loads(text, parse_constant=pytest.fail)
    assert repr(case_from_json(text)) == repr(case)
    assert pack(unpack_case(pack(case))) == pack(case)


@pytest.mark.parametrize("value", [math.nan, -math.nan, math.inf, -math.inf, -0.0, 5e-324])
def test_floats_keep_their_bits(value):
    back = case_from_json(to_json(Case("aten::f", {"x": value}))).args["x"]
    assert struct.pack("d", back) == struct.pack("d", value)


def test_arguments_that_look_like_a_spelled_float_stay_arguments():
    case = Case("aten::f", {"type": "float", "value": "nan"})
    assert case_from_json(to_json(case)) == case


def test_format_1_is_read():
    text = """{"version": 1, "operator": "aten::add.Tensor", "args": {"alpha": 9223372036854775808,
      "self": {"type": "tensor", "dtype": "float32", "shape": [2],
               "values": [{"$float": "inf"}]}}}"""
    expected = {"alpha": 2**63, "self": floats(2, values=(math.inf,))}
    assert case_from_json(text) == Case("aten::add.Tensor", expected)


def tensor_json(**fields):
    tensor = {"type": "tensor", "dtype": "int8", "shape": [2]} | fields
    return json.dumps({"version": 1, "operator": "a::f", "args": {"x": tensor}})


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[", "not a case"),
        ('{"operator": "a::f", "args": {}}', "no format version"),
        ('{"version": 2, "operator": "a::f", "args": {}}', "newer opfuzz"),
        ('{"version": 1, "operator": "a::f; import os", "args": {}}', "not an operator name"),
        ('{"version": 1, "operator": "a::f", "args": {"x=1": 1}}', "not a parameter name"),
        (tensor_json(dtype="float31"), "unknown dtype"),
        (tensor_json(shape=[-1]), "negative size"),
        (tensor_json(strides=[1, 1]), "one stride for each"),
        (tensor_json(values=[300]), "300 is no int8 value"),
    ],
)
def test_a_malformed_case_is_refused_with_the_reason(text, complaint):
    with pytest.raises(InputError, match=complaint):
        case_from_json(text)


def test_resizing_keeps_the_kind_of_strides():
    assert with_shape(floats(2, 3, strides=(1, 2)), (4, 3)).strides == (1, 4)
    assert with_shape(floats(2, 3, strides=(0, 1)), (4, 5)).strides == (0, 1)
    assert with_shape(floats(3, strides=(2,)), (5,)).storage_elements == 9


@pytest.mark.parametrize("layout", SPARSE_LAYOUTS)
def test_broken_sparse_indices_are_told_from_sound_ones(layout):
    sound = sparse_like(layout, (2, 3), "float32", 2)
    assert is_well_formed(sound)
    for index, old in enumerate(sound.indices):
        stray = Tensor(old.dtype, old.shape, (7,))
        broken = with_value(Case("a::f", {"x": sound}), ("x", "indices", index), stray)
        assert not is_well_formed(broken.args["x"])
