"""The cases that only a device's campaign makes."""

from helpers import floats
from opfuzz._campaign.schedule import Schedule
from opfuzz._generation.device_moves import enlarge, misplace, neighbour
from opfuzz._generation.rng import Rng
from opfuzz._protocol.messages import Reply
from optriage.case.model import Case
from optriage.case.tree import tensors

LINEAR = Case("aten::linear", {"input": floats(2, 3), "weight": floats(4, 3)})


def drawn(move, *arguments):
    rng = Rng(0, ("float32", "float16"))
    return list(filter(None, (move(rng, *arguments) for _ in range(200))))


def test_each_tensor_is_misplaced_alone_even_an_absent_one(stored):
    cases = drawn(misplace, LINEAR, stored.operators[LINEAR.operator])
    misplaced = {tuple(path[0] for path, t in tensors(case) if t.device) for case in cases}
    assert misplaced == {("input",), ("weight",), ("bias",)}


def test_a_neighbour_differs_in_a_scalar_a_dtype_or_a_size(stored):
    case = Case("aten::constant_pad_nd", {"self": floats(3), "pad": (0, 1), "value": 0})
    others = drawn(neighbour, case, stored.operators[case.operator])
    assert case not in others
    assert any(o.args["value"] != 0 and o.args["self"] == floats(3) for o in others)
    assert any(o.args["self"].dtype != "float32" for o in others)
    assert any(o.args["self"].shape != (3,) for o in others)


def test_a_large_case_crosses_the_limit_stays_valid_and_fits_in_memory():
    cases = drawn(enlarge, LINEAR, 2**31, 3 << 30)
    assert cases
    for case in cases:
        first, second = case.args.values()
        assert max(first.numel, second.numel) > 2**31
        assert first.shape[1] == second.shape[1] and first.dtype in ("int8", "uint8", "bool")


def test_an_operator_with_a_kernel_of_the_devices_own_gets_more_time(stored):
    names = ["aten::neg", "aten::negative"]
    schedule, given = Schedule(map(stored.operators.get, names), (), 0, {"aten::neg"}), []
    for _ in range(90):
        given.append((order := schedule.next_slice(1, 100)).operator.name)
        schedule.learn(order, Reply(1, 1, []), 0.01, 0, 0, None)
    assert given.count("aten::neg") > 6 * given.count("aten::negative") > 0
