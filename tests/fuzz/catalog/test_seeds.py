import sys

import pytest

from helpers import ON_PINNED_TORCH, ROOT, floats
from opfuzz._catalog.seeds import read_seeds, shipped_seeds, suits
from opfuzz._generation.breeder import Breeder
from opfuzz._generation.relatives import carry, relatives
from opfuzz._generation.rng import Rng
from opfuzz._native import runtime
from optriage.case.model import Case, Result, Tensor
from optriage.case.routes import is_route
from optriage.case.tree import tensors
from optriage.evidence.outcome import Detectors
from optriage.finding.runner import Trial
from optriage.oracle.signature import signature


def attempt(job, case, **detectors):
    return job.run(Trial((case,), Detectors(**detectors), fresh=False))


def test_every_shipped_seed_is_a_valid_call_that_raises_no_alarm(job, catalog):
    seeds = shipped_seeds()
    assert seeds == read_seeds(ROOT / "corpus" / "seeds.jsonl")
    assert len({s.operator for s in seeds}) > 800

    def is_harmless(seed):
        outcome, findings = attempt(job, seed, inspect=True)
        excused = all(signature(finding).endswith("[state]") for finding in findings)
        return outcome.ending == "returned" and excused

    others = [seed for seed in seeds if not (suits(seed, catalog) and is_harmless(seed))]
    # Another torch has other schemas, and other bugs.
    assert len(others) <= (0 if ON_PINNED_TORCH else len(seeds) // 20), others[:3]


def test_seeds_can_be_made_again_from_torch(opfuzz):
    opfuzz("seeds", "new.jsonl", "--samples", "nn.functional.gelu", "--samples", "nn.Linear")
    operators = {seed.operator for seed in read_seeds(opfuzz.folder / "new.jsonl")}
    assert {"aten::gelu", "aten::gelu_backward", "aten::linear"} <= operators


SCRIPT = """
import torch
torch.ops.load_library({library!r})
model = torch.nn.Linear(4096, 300)
model(torch.ones(64, 4096)).sigmoid().sum().backward()
torch.ops.planted.element(torch.ones(3), 2)
torch.ops.planted.window_low(torch.ones(3), 4)  # returns, but reads past the end
raise SystemExit(5)
"""


def test_record_keeps_the_valid_calls_of_a_script_small(opfuzz, planted):
    (opfuzz.folder / "train.py").write_text(SCRIPT.format(library=planted))
    command = ("--load", planted, "--", sys.executable, "train.py")
    assert "status 5" in opfuzz("record", "--out", "mine.jsonl", *command).stderr
    seeds = read_seeds(opfuzz.folder / "mine.jsonl")
    operators = {seed.operator for seed in seeds}
    assert {"aten::addmm", "aten::sigmoid_backward", "planted::element"} <= operators
    if runtime.library_path():  # only guard pages are sure to see its stray read
        assert "planted::window_low" not in operators
    assert all(tensor.numel <= 2048 for seed in seeds for _, tensor in tensors(seed))
    routes = {(seed.via.function, seed.operator) for seed in seeds if is_route(seed)}
    assert ("torch.Tensor.sigmoid", "aten::sigmoid_backward") in routes


def test_a_run_starts_from_what_was_recorded(opfuzz, planted):
    call = "torch.ops.planted.combination(torch.ones(7, 1, 3, 5), 23, 'open sesame')"
    script = f"import torch; torch.ops.load_library({planted!r}); {call}"
    opfuzz("record", "--load", planted, "--", sys.executable, "-c", script)
    opfuzz(
        "run", "--load", planted, "--ops", "combination", "--calls", 24, "--jobs", 1, "--seed", 1
    )
    assert opfuzz.json("stats")["accepted"] > 0


def test_record_says_when_there_was_nothing_to_record(opfuzz):
    assert "no operator call" in opfuzz.error("record", "--", sys.executable, "-c", "pass")
    assert "cannot run no-such-program" in opfuzz.error("record", "--", "no-such-program")


def test_a_seed_file_is_read_as_editors_save_it_and_errors_name_the_line(opfuzz):
    line = '{"version": 1, "operator": "aten::neg", "args": {}}'
    (opfuzz.folder / "a.jsonl").write_bytes(f"\ufeff{line}\r\n\r\n{line}".encode())
    assert len(read_seeds(opfuzz.folder / "a.jsonl")) == 2
    (opfuzz.folder / "b.jsonl").write_text(f"{line}\n{line[:-1]}\n")
    assert "b.jsonl:2: not a case" in opfuzz.error("run", "--seeds", "b.jsonl")


@pytest.mark.parametrize(
    "target",
    [
        "aten::add.out",
        "aten::add_.Tensor",
        "aten::_foreach_add.List",
        "aten::_foreach_add.List_out",
    ],
)
def test_a_seed_carries_over_to_relatives(job, catalog, target):
    seed = Case("aten::add.Tensor", {"self": floats(7, 3), "other": floats(7, 3)})
    assert target in relatives(catalog.operators.values())[seed.operator]
    rng = Rng(0, catalog.build.dtypes)
    carried = [carry(rng, seed, catalog.operators[target]) for _ in range(20)]
    valid = [case for case in carried if attempt(job, case).outcome.ending == "returned"]
    assert any(tensor.shape == (7, 3) for case in valid for _, tensor in tensors(case))


def test_a_forward_seed_carries_over_to_the_backward_operator(job, catalog):
    seed = Case("aten::softshrink", {"self": floats(7, 3), "lambd": 0.25})
    rng, backward = Rng(0, catalog.build.dtypes), catalog.operators["aten::softshrink_backward"]
    carried = [carry(rng, seed, backward) for _ in range(10)]
    assert all(case.args["lambd"] == 0.25 for case in carried)
    assert any(attempt(job, case).outcome.ending == "returned" for case in carried)


def test_errors_lead_the_way_to_a_valid_call(job, catalog):
    """Blind drawing cannot open this lock: no pool holds its number or its word."""
    operator = catalog.operators["planted::combination"]
    breeder, seen = Breeder(Rng(0, catalog.build.dtypes), operator, [], [], [], {}), set()
    for _ in range(4000):
        case = breeder.breed(None)
        outcome = attempt(job, case).outcome
        if outcome.ending == "returned":
            break
        breeder.was_rejected(case, outcome.message)
        if outcome.message[:30] not in seen:
            seen.add(outcome.message[:30])
            breeder.rejected.append(case)
    assert outcome.ending == "returned"
    assert isinstance(case.args["self"], Tensor) and case.args["count"] == 23


def test_packed_weights_come_from_the_operator_that_makes_them(opfuzz):
    chosen = ("--ops", "quantized::linear_prepack", "--ops", "quantized::linear_unpack")
    opfuzz("run", *chosen, "--calls", 6000, "--jobs", 1, "--seed", 1, "--triage-time", 0)
    assert opfuzz.json("ops", "quantized::linear_unpack")[0]["accepted"] > 0


def test_no_stored_case_can_bring_in_an_operator_that_is_never_called(job, catalog):
    reads_a_file = Result(Case("aten::from_file", {"filename": "secret"}))
    case = Case("aten::neg", {"self": reads_a_file})
    assert not suits(case, catalog) and not job.can_run(case)
