"""A reproducer has to build exactly what the worker built."""

import ctypes
import math
import warnings

import pytest
import torch

from helpers import crash, floats, mutants, schema
from opfuzz.worker.call.arguments import Builder, Unbuildable
from opfuzz.worker.operators.schemas import describe_operator
from optriage.case.model import Case, Generator, Sparse
from optriage.case.source import CallWriter, number_source, operator_source
from optriage.case.sparse import is_well_formed
from optriage.case.tree import tensors
from optriage.environment.loads import Loads
from optriage.script.assemble import guard_helper, write_script


def facts(value):
    if isinstance(value, list):
        return [facts(item) for item in value]
    if isinstance(value, torch.Generator):
        return value.initial_seed()
    if isinstance(value, torch.UntypedStorage):
        return value.tolist()
    if not isinstance(value, torch.Tensor):
        return repr(value)
    if value.is_nested:
        return "nested", facts(list(value.unbind()))
    if value.is_mkldnn:
        return "mkldnn", facts(value.to_dense())
    if value.is_quantized:
        return value.dtype, value.qscheme(), facts(value.int_repr())
    if value.layout != torch.strided:
        if value.layout == torch.sparse_coo:
            parts = [value._indices(), value._values(), value.is_coalesced()]
        elif value.layout in (torch.sparse_csr, torch.sparse_bsr):
            parts = [value.crow_indices(), value.col_indices(), value.values()]
        else:
            parts = [value.ccol_indices(), value.row_indices(), value.values()]
        return value.layout, value.shape, facts(parts)
    storage = value.untyped_storage()
    data = ctypes.string_at(storage.data_ptr(), storage.nbytes()) if storage.nbytes() else b""
    flags = value.is_conj(), value.is_neg(), value.requires_grad
    return value.dtype, value.shape, value.stride(), value.storage_offset(), flags, data


def arguments_of_script(case, operator, guarded=(), at_start=False):
    """Runs the script's statements up to the call, and returns what that would have been given."""
    captured, names = {}, [parameter.name for parameter in operator.parameters]
    scope = {
        "torch": torch,
        "call": lambda *a, **k: captured.update(zip(names, a, strict=False), **k),
    }
    statements = CallWriter(case, operator, "cpu", guarded).statements()
    source = "\n".join(statements[:-2] if case.backward else statements)
    exec(guard_helper(at_start) + source.replace(operator_source(case.operator), "call"), scope)
    return captured


@pytest.mark.parametrize(
    "name",
    [
        "aten::addmm.out",
        "aten::index_put",
        "aten::random_.from",
        "aten::_to_copy",
        "aten::set_.source_Storage",
        "aten::_foreach_add.ScalarList",
        "aten::div.Scalar_mode",
    ],
)
def test_scripts_and_workers_build_the_same_arguments(catalog, name):
    warnings.simplefilter("ignore")
    builder, compared = Builder("cpu"), 0
    for case in mutants(catalog, name, 400):
        sparse = [value for value in case.args.values() if isinstance(value, Sparse)]
        if sparse and not all(is_well_formed(s) and s.values.dtype == "float32" for s in sparse):
            continue
        try:
            built = facts(list(builder.arguments(case).values()))
        except (Unbuildable, RuntimeError):
            continue
        scripted = arguments_of_script(case, catalog.operators[name])
        assert facts([scripted[key] for key in case.args]) == built, case
        compared += 1
    assert compared > 200


@pytest.mark.parametrize("at_start", [False, True])
def test_the_guard_helper_keeps_a_tensor_and_puts_it_at_a_page_edge(catalog, at_start):
    case = Case("aten::neg", {"self": floats(2, 3, values=(1.0, 2.0), strides=(1, 2), offset=1)})
    operator, paths = catalog.operators["aten::neg"], [path for path, _ in tensors(case)]
    plain = arguments_of_script(case, operator)["self"]
    guarded = arguments_of_script(case, operator, paths, at_start)["self"]
    storage = guarded.untyped_storage()
    assert facts(guarded) == facts(plain)
    assert (storage.data_ptr() + (0 if at_start else storage.nbytes())) % 4096 == 0


@pytest.mark.parametrize(
    "value", [2**63 - 1, -(2**63), -(2**31) - 1, 2**32 + 1, 1 - 2**31, 3**30, -0.0, -math.inf]
)
def test_numbers_are_written_exactly(value):
    assert repr(eval(number_source(value))) == repr(value)


def test_a_message_stays_a_comment():
    message = "coding: utf-16\rraise SystemExit\x1b[2J\x0c\u2028raise SystemExit"
    finding = crash(signal="SIGABRT", message=message)
    script = write_script(finding, "plain", schema, Loads(("/tmp/it's \n.so",)))
    assert [line.split("(")[0] for line in script.splitlines() if line[0] != "#"] == [
        "import torch",
        "torch.ops.load_library",
        "torch.ops.aten.f.default",
    ]
    assert "\x1b" not in script
    compile(script.encode(), "repro.py", "exec")


@pytest.mark.parametrize(("device", "made"), [("mps", "'mps'"), ("cuda", "'cuda'"), ("cpu", "")])
def test_a_generator_is_of_the_device_that_draws_from_it(device, made):
    case = Case("aten::poisson", {"self": floats(1), "generator": Generator(3)})
    lines = CallWriter(case, describe_operator(case.operator), device).statements()
    assert f"torch.Generator({made}).manual_seed(3)" in "\n".join(lines)
