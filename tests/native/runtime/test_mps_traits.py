"""What `mps` asks of the runtime and the generator, tried with no Mac."""

import pytest
from msgspec.structs import replace

from helpers import aten, floats
from opfuzz._catalog.build import describe_build
from opfuzz._catalog.operators import Catalog
from opfuzz._generation.generator import generate
from opfuzz._generation.mutator import Mutator
from opfuzz._generation.rng import Rng
from opfuzz._jobs.local import lone_job
from opfuzz._protocol.options import WorkerOptions
from opfuzz.worker.backends.mps import Mps
from optriage.case.tree import tensors
from optriage.evidence.outcome import Detectors
from optriage.finding.runner import Trial

TRAITS = Mps("mps").traits()


@pytest.mark.needs_runtime
def test_a_host_overrun_is_found_with_no_checker():
    build = describe_build(device="lab")
    names = "start", "caps_host", "guards_host", "guards_host_tensors"
    traits = replace(build.traits, **{name: getattr(TRAITS, name) for name in names})
    catalog = Catalog(replace(build, traits=replace(traits, keeps_spare=False)))
    with lone_job(catalog, "lab", pytest.fail, WorkerOptions(without=("coverage",))) as (job, _):
        case = aten("var.correction", self=floats(2, 3), dim=(-1,))
        finding = job.run(Trial((case,), Detectors())).finding
    access = finding.outcome.access
    assert (finding.kind, access.kind, access.overrun.owner) == ("memory", "write", "heap")


def test_no_doubles_are_drawn(stored):
    operator, rng, drawn = stored.operators["aten::mm"], Rng(0, TRAITS.dtypes), set()
    mutator = Mutator(operator)
    for _ in range(1000):
        case = generate(rng, operator)
        mutant, _ = mutator.mutate(rng, case, {}) or (case, None)
        drawn |= {tensor.dtype for one in (case, mutant) for _, tensor in tensors(one)}
    assert {"float32", "float16", "int64"} <= drawn <= set(TRAITS.dtypes)
    assert not drawn & {"float64", "complex128"}


def test_libgmalloc_keeps_the_alignment_that_malloc_owes():
    assert "MALLOC_WORD_SIZE" not in TRAITS.checkers["gmalloc"].environment
