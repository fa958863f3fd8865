import math

import pytest

from helpers import aten, floats, mutants
from opfuzz._generation.case_moves import scale_down
from opfuzz._generation.generator import generate, generate_plainest
from opfuzz._generation.mutator import Mutator
from opfuzz._generation.pools import MOST_ELEMENTS
from opfuzz._generation.rng import Rng
from optriage.case.codec import pack
from optriage.case.model import Alias, Device, Mkldnn, Nested, Quantized, Sparse, Tensor
from optriage.case.sparse import SPARSE_LAYOUTS, is_well_formed
from optriage.case.tree import tensors, walk
from optriage.case.validity import problem_with


def test_every_operator_gets_cases_that_can_be_built(catalog):
    for operator in catalog.to_fuzz(["*"]):
        required = {p.name for p in operator.parameters if not p.has_default}
        for case in mutants(catalog, operator.name, 12):
            assert problem_with(case) is None, case
            assert required <= set(case.args) <= {p.name for p in operator.parameters}
            assert all(t.storage_elements <= MOST_ELEMENTS for _, t in tensors(case))
            devices = [value.name for _, value in walk(case) if isinstance(value, Device)]
            assert not any(devices) and not case.args.get("pin_memory")


def test_a_seed_decides_the_cases(stored):
    def packed(seed):
        return [pack(case) for case in mutants(stored, "aten::cat", 50, seed)]

    assert packed(1) == packed(1) != packed(2)


def test_a_move_to_avoid_becomes_rare(stored):
    operator, rng = stored.operators["aten::neg"], Rng(0, stored.build.dtypes)
    mutator, case = Mutator(operator), generate(rng, operator)

    def uses(avoid):
        return sum((mutator.mutate(rng, case, avoid) or (0, -1))[1] == 0 for _ in range(3000))

    assert uses({0: 3}) * 10 < uses({})


def dense(test):
    return lambda value: isinstance(value, Tensor) and test(value)


def holds(test):
    return dense(lambda t: t.dtype == "float32" and any(map(test, t.values)))


TENSOR_CLASSES = {
    "empty": dense(lambda t: 0 in t.shape and len(t.shape) > 1),
    "0-d": dense(lambda t: t.shape == ()),
    "transposed": dense(lambda t: len(t.strides or ()) == 2 and 0 < t.strides[0] < t.strides[1]),
    "sliced": dense(lambda t: t.strides and min(t.strides) > 1),
    "expanded": dense(lambda t: t.numel > t.storage_elements),
    "offset": dense(lambda t: t.offset),
    "channels last": dense(lambda t: len(t.strides or ()) == 4 and t.strides[1] < t.strides[3]),
    "conjugate": dense(lambda t: t.conj),
    "negative view": dense(lambda t: t.neg),
    "NaN": holds(math.isnan),
    "infinity": holds(math.isinf),
    "wild index": dense(lambda t: t.dtype == "int64" and max(t.values) >= 2**40),
    "vector width": dense(lambda t: 17 in t.shape),
    **{
        f"stretched past {size}": dense(lambda t, size=size: size < t.numel <= 2 * size + 2)
        for size in (1024, 2**15, 65535)
    },
    **{
        layout: lambda v, layout=layout: isinstance(v, Sparse) and v.layout == layout
        for layout in SPARSE_LAYOUTS
    },
    "broken sparse": lambda v: isinstance(v, Sparse) and not is_well_formed(v),
    "quantized": lambda v: isinstance(v, Quantized) and v.axis is None,
    "quantized per channel": lambda v: isinstance(v, Quantized) and v.axis is not None,
    "nested": lambda v: isinstance(v, Nested) and len({p.shape for p in v.parts}) > 1,
    "mkldnn": lambda v: isinstance(v, Mkldnn),
    "aliased": lambda v: isinstance(v, Alias),
}


@pytest.fixture(scope="module")
def drawn(stored):
    return list(mutants(stored, "aten::index_select", 60000))


@pytest.mark.parametrize("name", TENSOR_CLASSES)
def test_each_class_of_tensor_is_reachable(drawn, name):
    assert any(TENSOR_CLASSES[name](value) for case in drawn for value in case.args.values())


def test_every_dtype_is_reachable(drawn, stored):
    assert {t.dtype for case in drawn for _, t in tensors(case)} == set(stored.build.dtypes)


def index_at_bound(source, index):
    both = isinstance(source, Tensor) and isinstance(index, Tensor) and index.dtype == "int64"
    return both and 9 < source.numel < 100 and max(index.values) == source.numel


def rank(args):
    return len(getattr(args["self"], "shape", ()))


@pytest.mark.parametrize(
    ("operator", "test"),
    [
        ("aten::flip", lambda a: a["dims"] == ()),
        ("aten::flip", lambda a: len(a["dims"]) > len(set(a["dims"]))),
        ("aten::flip", lambda a: -1 in a["dims"]),
        ("aten::flip", lambda a: rank(a) > 1 and rank(a) in a["dims"]),
        ("aten::flip", lambda a: rank(a) > 1 and -rank(a) - 1 in a["dims"]),
        ("aten::take", lambda a: index_at_bound(a["self"], a["index"])),
        ("aten::narrow", lambda a: a["length"] == 2**63 - 1),
        ("aten::narrow", lambda a: a["start"] == -(2**63)),
        ("aten::avg_pool2d", lambda a: len(a["kernel_size"]) == 3),
        ("aten::cat", lambda a: a["tensors"] == ()),
        ("aten::cat", lambda a: len({getattr(t, "shape", 0) for t in a["tensors"]}) > 1),
        ("aten::linear", lambda a: a.get("bias", 0) is None),
        ("aten::index.Tensor", lambda a: None in a["indices"] and any(a["indices"])),
        ("aten::neg.out", lambda a: isinstance(a["out"], Alias)),
        ("aten::neg.out", lambda a: getattr(a["out"], "strides", None)),
        ("aten::dot", lambda a: all(getattr(t, "shape", 0) == (1025,) for t in a.values())),
    ],
)
def test_each_class_of_argument_is_reachable(stored, operator, test):
    assert any(test(case.args) for case in mutants(stored, operator, 30000))


def test_a_large_valid_call_is_offered_at_tiny_sizes(stored):
    case = aten("mm", self=floats(30, 20), mat2=floats(20, 10))
    rng, operator = Rng(0, stored.build.dtypes), stored.operators["aten::mm"]
    small = [c.args for _ in range(20) if (c := scale_down(rng, case, operator))]
    assert small and all(args["self"].shape[1] == args["mat2"].shape[0] for args in small)
    assert min(args["self"].numel for args in small) <= 9


def test_the_plainest_call_has_sizes_that_agree_and_windows_that_fit(stored):
    rng, operator = Rng(0, stored.build.dtypes), stored.operators["aten::native_group_norm"]
    for case in (generate_plainest(rng, operator) for _ in range(20)):
        assert {case.args[name] for name in ("N", "C", "HxW", "group")} == {1}
        assert set(case.args["input"].shape) == {1}
