import pytest
import torch

from opfuzz._catalog.build import describe_build
from opfuzz._catalog.exclusions import side_effect, why_not_called
from opfuzz._catalog.operators import Catalog
from optriage.base.errors import InputError
from optriage.case.schema import Operator, Parameter, Type


def names(operators):
    return {operator.name for operator in operators}


def test_every_aten_operator_is_in_the_catalog(catalog):
    registered = {n for n in torch._C._dispatch_get_all_op_names() if n.startswith("aten::")}
    assert names(catalog.matching(["aten::*"])) == registered


def test_a_schema_becomes_plain_data(catalog):
    by_name = {p.name: p for p in catalog.operators["aten::sum.IntList_out"].parameters}
    assert by_name["dim"].type == Type("optional", Type("list", Type("int")))
    assert by_name["dtype"].type == Type("optional", Type("dtype"))
    assert by_name["out"].is_out and not by_name["self"].written
    assert (by_name["keepdim"].has_default, by_name["keepdim"].default) == (True, False)


@pytest.mark.parametrize(
    ("pattern", "included", "left_out"),
    [
        ("var", "aten::var.correction", "aten::var_mean"),
        ("aten::var", "aten::var.out", "prims::var"),
        ("aten::var.correction", "aten::var.correction", "aten::var"),
        ("aten::var.default", "aten::var", "aten::var.dim"),
        ("*pad*", "aten::constant_pad_nd", "aten::add.Tensor"),
        ("*cat*", "aten::cat", "prims::cat"),
        ("prims::*cat*", "prims::cat", "aten::cat"),
        ("planted::*", "planted::store", "aten::var"),
        ("torch.var", "aten::var.dim", "prims::var"),
        ("F.linear", "aten::linear", "quantized::linear"),
        ("torch.nn.functional.pad", "aten::pad", "aten::pad_sequence"),
        ("torch.linalg.det", "aten::linalg_det", "aten::det"),
        ("torch.ops.quantized.add", "quantized::add", "aten::add.Tensor"),
        ("Tensor.view", "aten::view", "aten::view_as"),
    ],
)
def test_patterns_match_what_people_type(catalog, pattern, included, left_out):
    matched = names(catalog.matching([pattern]))
    assert included in matched and left_out not in matched


@pytest.mark.parametrize(
    ("pattern", "hint"),
    [
        ("aten::softmx", "did you mean aten::softmax"),
        ("var.corection", "aten::var.correction"),
        ("torchvision::*", "is a --load missing"),
        ("from_file", "never called: it reads or writes files"),
    ],
)
def test_a_useless_pattern_gets_a_hint(catalog, pattern, hint):
    with pytest.raises(InputError, match=hint):
        catalog.to_fuzz([pattern])


def test_the_default_is_what_was_loaded_or_else_torch(catalog):
    assert {name.partition("::")[0] for name in names(catalog.to_fuzz([]))} == {"planted"}
    default = names(Catalog(describe_build()).to_fuzz([]))
    assert {"aten::add.Tensor", "quantized::add"} <= default
    assert not default & {"aten::from_file", "aten::_print", "c10d::send", "prims::add"}


def test_any_library_has_its_side_effects_kept_out():
    def taking(name, kind):
        return Operator("lib::f", "", (Parameter(name, Type(kind)),), kernels=("CPU",))

    assert "files" in why_not_called(taking("filename", "str"))
    assert "network" in why_not_called(taking("server_url", "str"))
    assert side_effect(taking("group", "int")) is None
