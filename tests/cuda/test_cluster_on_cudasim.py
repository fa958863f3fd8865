"""A campaign whose simulated GPUs are on Dask workers."""

from helpers import saved_stats


def test_a_dask_worker_finds_a_kernels_fault_and_finishes_its_reproducer(opfuzz, cluster):
    cluster.add_worker()
    where = "--cluster", cluster.file, "--device", "cudasim"
    operators = "--ops", "aten::embedding_renorm_", "--ops", "aten::_fft_r2c"
    log = opfuzz("run", *where, *operators, "--calls", 1500, "--seed", 1).stderr
    faults = opfuzz.json("list", "--device", "cudasim", "--kind", "memory")
    assert any("renorm_kernel" in bucket["title"] for bucket in faults), log
    assert all(bucket["verified"] and bucket["simulated"] for bucket in faults)
    stats = saved_stats(opfuzz)
    assert stats.voided["it needs cuFFT, which is closed"] and stats.blocks and not stats.own_faults
