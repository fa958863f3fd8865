"""One missing kernel is one bucket, also in the files of an opfuzz that made one for each dtype."""

import sqlite3

import pytest

from helpers import aten, floats, record
from optriage.checks import cryptic_error
from optriage.evidence.outcome import Detectors, Outcome
from optriage.oracle.judging import judge
from optriage.oracle.signature import baseline_signatures, signature
from optriage.store.writer import Writer

MISSING = "Failed to create function state object for: {}"
REFUSED = "CUDA error: CUBLAS_STATUS_INVALID_VALUE when calling `{}( handle, m, n)`"


def raising(template, name):
    outcome = Outcome("raised", message=f"RuntimeError: {template.format(name)}")
    return judge((aten("f", self=floats(len(name))),), "mps", Detectors(), outcome).finding


@pytest.mark.parametrize(
    ("template", "variants", "other"),
    [
        (MISSING, ("add_alpha_dense_cast_float_int", "add_alpha_strided_half2"), "add_dense_int"),
        (MISSING, ("normal_int", "normal_uchar", "normal_bfloat"), "uniform_int"),
        (MISSING, ("max_pool_char", "max_pool_float2"), "max_pool_backward_char"),
        (REFUSED, ("cublasSgemm", "cublasZgemm"), "cublasSgemv"),
    ],
)
def test_a_kernels_dtype_and_layout_are_no_part_of_a_signature(template, variants, other):
    (shared,) = {signature(raising(template, name)) for name in variants}
    assert shared != signature(raising(template, other))


def test_old_ids_and_baselines_hold_once_the_variants_are_joined(tmp_path, monkeypatch):
    findings = [raising(MISSING, name) for name in ("normal_int", "normal_uchar")]
    path = tmp_path / "old.db"
    with monkeypatch.context() as earlier, Writer.open(path, create=True) as store:
        earlier.setattr(cryptic_error, "without_variants", str)
        ids, signatures = [record(store, f).bucket for f in findings], [*map(signature, findings)]
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute("delete from _sqlite_migrations where name = 'join_variants_of_a_kernel'")
    connection.close()
    with Writer.open(path) as store:
        assert len(set(ids)) == 2 and {*map(store.resolve, ids)} == {ids[0]}
    for finding, old in zip(findings, signatures, strict=True):
        assert old != signature(finding) and old in baseline_signatures(finding)
