"""Public calls through modules, optimizers and recorded routes."""

import sys

import pytest
import torch
from msgspec.structs import replace

from helpers import ON_PINNED_TORCH, ROOT, aten, floats, found_by
from opfuzz._campaign.triage_queue import TriageQueue
from opfuzz._catalog.operators import Catalog
from opfuzz._catalog.seeds import read_seeds
from opfuzz.worker.call.arguments import Builder
from opfuzz.worker.call.public_call import call_public
from opfuzz.worker.call.results import tensors_in
from optriage.case.codec import to_json
from optriage.case.model import Case, Helper, Route, Tensor, Via
from optriage.case.route_links import route_between
from optriage.case.routes import followed, route_of, valid_call
from optriage.case.source import CallWriter
from optriage.confirm.rerun import Rerunner
from optriage.confirm.verify_script import make_reproducer
from optriage.evidence.outcome import Detectors
from optriage.explain.public_call import public_findings
from optriage.export.bucket_view import BucketView
from optriage.export.regression_tests import pytest_text
from optriage.finding.runner import Trial
from optriage.shrink.minimizer import minimize


@pytest.fixture(scope="module")
def shipped():
    return read_seeds(ROOT / "corpus" / "routes.jsonl")


def test_a_failing_call_is_carried_over_the_links_that_a_valid_one_showed():
    via = Via("torch.nn.GRUCell", (("input", "input"),), 1, settings=(("hidden_size", "hidden"),))
    public = Case("aten::f", {"input": floats(2, 3), "hidden": 5}, via=via)
    inner = aten("f", x=floats(2, 3), weight=floats(15, 5))
    route = route_between(public, inner, {("x",): ("input",)})
    assert not route.direct  # the module has made the weight
    failing = aten("f", x=floats(0, 3), weight=floats(21, 7))
    call = followed(replace(public, via=replace(via, route=route)), failing, route.links)
    assert call == replace(public, args={"input": floats(0, 3), "hidden": 7})


def test_the_script_of_each_sort_of_route_computes_what_the_worker_does(shipped, catalog):
    def sort(route):
        via = route.via
        name = via.title if via.is_module or via.grad else "a function"
        return name, via.inference, bool(via.state), route.backward

    calls = {sort(route): valid_call(route, route.operator) for route in shipped}
    names = {name.removeprefix("torch.") for name, *_ in calls}
    assert {"nn.LSTM", "nn.MultiheadAttention", "optim.Adagrad", "amp.GradScaler"} <= names
    assert {"nn.utils.clip_grad_norm_", "nn.utils.parametrizations.weight_norm"} <= names
    for call in calls.values() if ON_PINNED_TORCH else ():
        writer = CallWriter(call, catalog.operators[call.operator], "cpu")
        scope = {"torch": torch, "F": torch.nn.functional}
        torch.manual_seed(0)
        exec("\n".join(writer.statements("result = ")), scope)
        arguments = Builder("cpu").arguments(call)
        torch.manual_seed(0)
        result = call_public(call, **arguments)
        ours, theirs = tensors_in(result), tensors_in(scope["result"])
        if call.via.grad:
            ours += [arguments["param"], arguments["grad"]]
            theirs += [scope["param"].detach(), scope["param"].grad]
        assert ours, call
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True, msg=to_json(call))


@pytest.mark.needs_runtime
@pytest.mark.real_bug
def test_an_optimizer_is_reached_with_a_checkpoint_that_does_not_fit(triaged, store):
    lists = {"self": (floats(64),), "grads": (floats(64),), "momentum_buffer_list": (floats(1),)}
    numbers = {"weight_decay": 0.0, "momentum": 0.5, "lr": 0.1, "dampening": 0.0}
    flags = {"nesterov": False, "maximize": False, "is_first_step": False}
    bucket = triaged(aten("_fused_sgd_", **lists, **numbers, **flags))
    assert (bucket.public, bucket.cause) == ("torch.optim.SGD", "shapes disagree")
    view = BucketView(store, bucket)
    assert "optimizer.load_state_dict(checkpoint)\noptimizer.step()" in view.script
    assert "nesterov" not in view.script and "torch.ops.aten" not in view.script
    compile(pytest_text(view), "test.py", "exec")


PROGRAM = """
import torch
model = torch.nn.LSTM(300, 200)
model(torch.ones(5, 3, 300))[0].sum().backward()
torch.optim.SGD(model.parameters(), fused=True).step()
torch.nn.utils.skip_init(torch.nn.Linear, 2, 2)  # which reads the constructor's signature
"""


def test_a_recorded_program_teaches_its_routes_to_later_triage(opfuzz, store, catalog, job):
    assert "status" not in opfuzz("record", "--", sys.executable, "-c", PROGRAM).stderr
    taught = Catalog(catalog.build)
    TriageQueue(store, taught, print)
    for operator, function in (("lstm.input", "nn.LSTM"), ("_fused_sgd_", "optim.SGD")):
        route = taught.public.routes(f"aten::{operator}")[0]
        assert route.via.title == f"torch.{function}" and to_json(route) in store.learning.routes()
        call = valid_call(route, route.operator)
        assert job.run(Trial((call,), Detectors(), fresh=False)).outcome.ending == "returned"
    links = dict(route_of(taught.public.routes("aten::lstm.input")[0]).links)
    assert links["input",] == ("input",) and ("hidden_size",) in links


STEP = Via("torch.optim.SGD", (("params", "param"),), 1, grad="grad")


@pytest.mark.parametrize(
    "via",
    [
        Via("torch.nn.DataParallel", (), 0),
        Via("torch.nn.Parameter", (), 0),
        Via("torch.nn.Linear", (), 0, settings=(("a=print()", "param"),)),
        Via("torch.nn.Linear", (), 0, helper=Helper("torch.load")),
        Via("torch.abs", (), 0, route=Route(((("param",), ("self", "__class__")),))),
        Via("torch.set_num_threads", (), 0, route=Route(((("param",), ("self",)),))),
        replace(STEP, grad=""),
        replace(STEP, names=()),
        replace(STEP, helper=Helper("torch.nn.utils.parametrizations.weight_norm")),
    ],
)
def test_a_stored_call_cannot_name_anything_else(catalog, via):
    case = Case("aten::neg", {"param": floats(1), "grad": floats(1)}, via=via)
    taught = Catalog(catalog.build)
    taught.public.learn([to_json(case)])
    assert taught.gate.refusal(case) and case not in taught.public.routes("aten::neg")
    assert taught.gate.refusal(replace(case, via=STEP)) is None


@pytest.mark.real_bug
def test_a_module_is_reached_and_its_script_needs_only_what_fails(job):
    flags = dict.fromkeys(("has_biases", "train", "bidirectional", "batch_first"), False)
    tensors = {"input": floats(1, 1, 1), "hx": (Tensor("float16", (1, 1, 1)),) * 2}
    case = aten(
        "lstm.input", **tensors, params=(floats(4, 1),) * 2, num_layers=1, dropout=0.0, **flags
    )
    if (finding := found_by(job, case)) is None:
        pytest.skip("torch does not use oneDNN for it on this processor")
    _, found = next(public_findings([finding], job))
    rerunner = Rerunner(job, found, print)
    script, _, verified = make_reproducer(minimize(found, rerunner), rerunner)
    assert verified and "module = torch.nn.LSTM(input_size=1, hidden_size=1)\nmodule(" in script


def test_no_route_makes_a_malformed_sparse_tensor_public(catalog, shipped):
    through = [route for route in shipped if route.via.function == "torch.sparse_csr_tensor"]
    followed_ones = [one for route in through for one in catalog.public.routes(route.operator)]
    assert through and not [one for one in followed_ones if one in through]
