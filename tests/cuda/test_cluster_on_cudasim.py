"""A campaign whose simulated GPU is on a Dask worker."""

from opfuzz._native.cudasim import COVERAGE_BYTES
from optriage.store.learning import unpacked_coverage
from optriage.store.reader import Reader


def test_a_dask_worker_finds_a_kernels_fault_and_finishes_its_reproducer(opfuzz, cluster):
    cluster.add_worker()
    where = "--cluster", cluster.file, "--device", "cudasim", "--ops", "aten::embedding_renorm_"
    log = opfuzz("run", *where, "--checks", "device-fault", "--calls", 300, "--seed", 1).stderr
    faults = opfuzz.json("list", "--device", "cudasim", "--kind", "memory")
    assert any("renorm_kernel" in bucket["title"] for bucket in faults), log
    assert all(bucket["verified"] and bucket["simulated"] for bucket in faults)
    with Reader.open(opfuzz.folder / "opfuzz.db") as store:
        ((blocks,),) = store.rows("select blocks from coverage")
        assert not store.stats().own_faults
    assert 1 in unpacked_coverage(blocks)[-COVERAGE_BYTES:]  # the kernels' blocks came back too
