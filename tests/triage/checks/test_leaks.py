from helpers import ends_quietly, floats, found_by, planted_case
from optriage.script.assemble import write_script


def test_a_call_that_keeps_memory_on_every_repeat_is_a_leak(job):
    leaking, tidy = (planted_case("scratch_sum", self=floats(1), copies=n) for n in (0, 1))
    for guard in ("end", "off"):
        finding = found_by(job, leaking, repeated=True, guard=guard)
        assert finding.kind == "leak" and 1024 <= finding.outcome.growth.leaked < 1100
        assert ends_quietly(job, tidy, repeated=True, guard=guard) == "returned"
    assert ends_quietly(job, leaking) == "returned"


def test_a_cache_that_fills_up_is_no_leak(job):
    assert ends_quietly(job, planted_case("remember", value=1), repeated=True) == "returned"


def test_the_script_of_a_leak_passes_once_the_call_is_tidy(job):
    finding = found_by(job, planted_case("scratch_sum", self=floats(1), copies=0), repeated=True)
    script = write_script(finding, "plain", job.operator, job.environment.loads)
    assert "every call keeps more memory" in job.run_script(script, None, False).stderr
    mended = script.replace("torch.zeros(1), 0)", "torch.zeros(1), 1)")
    assert mended != script and job.run_script(mended, None, False).exit_status == 0


KEEPS_WHAT_IT_REJECTS = """
import torch
library, kept = torch.library.Library("mine", "DEF"), []
library.define("f(Tensor x) -> Tensor")
def f(x):
    if x.dim() != 2:
        kept.append(torch.zeros(4096))
        raise ValueError("x has to be a matrix")
    return x.clone()
library.impl("f", f, "CPU")
"""


def test_a_campaign_finds_a_leak_on_the_way_to_an_error(opfuzz):
    (opfuzz.folder / "mine.py").write_text(KEEPS_WHAT_IT_REJECTS)
    opfuzz("run", "--load", "mine.py", "--calls", 3000, "--jobs", 1, "--seed", 1)
    (bucket,) = opfuzz.json("list", "--kind", "leak")
    assert bucket["verified"] and "x has to be a matrix" in bucket["description"]
    assert bucket["cause"] == "rank"
