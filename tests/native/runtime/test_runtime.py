"""Runs one C program under the runtime: natively, for Arm under qemu, and with 16 KiB pages."""

import re

import pytest
from toolchains import ARM_LINUX, MACOS, Machine, cross_runtime

from opfuzz._native.coverage_plan import blocks_of
from opfuzz._native.libraries import library_at
from opfuzz._native.runtime import SAW_FAILED_ALLOCATION, SAW_NEW_BLOCKS

MACHINES = {
    "native": Machine(),
    "native-16k": Machine(large_pages=True),
    "arm": Machine(ARM_LINUX),
    "arm-16k": Machine(ARM_LINUX, large_pages=True),
}
on_all = pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)
on_both = pytest.mark.parametrize("machine", [Machine(), MACHINES["arm"]], ids=["native", "arm"])


def functions(outcome):
    return [frame.function for frame in outcome.death.frames if frame.library == "program"]


@on_all
@pytest.mark.parametrize(
    ("scenario", "access", "block", "innermost"),
    [
        (["overrun", 24], ("write", 8), ("after", 0, 24), ["store", "overrun"]),
        (["overrun", 20000], ("write", 8), ("after", 0, 20000), ["store", "overrun"]),
        (["underrun"], ("read", 4), ("before", 4, 24), ["load", "underrun"]),
        (["use_after_free"], ("read", 4), ("freed", 8, 24), ["load", "use_after_free"]),
    ],
)
def test_a_bad_access_is_told_with_its_block(machine, scenario, access, block, innermost):
    outcome, _ = machine.run(*scenario)
    overrun = outcome.access.overrun
    assert (outcome.death.signal, outcome.access.kind, outcome.access.size) == ("SIGSEGV", *access)
    assert (overrun.place, overrun.distance, overrun.block_bytes) == block
    assert functions(outcome)[:3] == [*innermost, "descend"]


@on_all
def test_honest_use_of_blocks_raises_no_alarm(machine):
    outcome, said = machine.run("honest")
    assert (outcome.death.exit_status, said["guarded"]) == (0, "96")
    assert not machine.large_pages or said["page"] == "16384"


@on_both
@pytest.mark.parametrize(
    ("scenario", "kind", "innermost"),
    [
        (["double_free"], "free", ["double_free"]),
        (["bad_call", 0], "call", ["bad_call"]),
        (["bad_call", 0x1001], "call", ["bad_call"]),
        (["after_call"], "write", ["after_call"]),
        (["no_tables"], "write", ["bare", "no_tables"]),
        (["trap"], None, ["trap"]),
        (["leave"], None, ["leave"]),
    ],
)
def test_a_death_has_its_frames(machine, scenario, kind, innermost):
    outcome, _ = machine.run(*scenario)
    assert outcome.access.kind == kind
    assert functions(outcome)[: len(innermost) + 15] == innermost + ["descend"] * 15
    assert outcome.death.exit_status == (7 if scenario == ["leave"] else None)


@on_both
def test_the_stack_is_searched_behind_code_that_leaves_no_trail(machine):
    names = functions(machine.run("no_chain")[0])
    assert names[:3] == ["bare_and_unchained", "no_chain", "descend"]


@on_both
def test_a_full_stack_is_known_as_that(machine):
    outcome, _ = machine.run("recurse")
    assert outcome.death.stack_overflow and set(functions(outcome)) == {"recurse"}


@pytest.mark.parametrize(
    ("syndrome", "kind", "misaligned"),
    [(0x92000047, "write", False), (0x92000021, "read", True), (0x82000007, "call", False)],
)
def test_on_arm_the_syndrome_goes_before_the_instruction(syndrome, kind, misaligned):
    access = MACHINES["arm"].run("with_syndrome", syndrome)[0].access
    assert (access.kind, access.needs_alignment) == (kind, misaligned)


@on_all
def test_a_tensor_is_guarded_to_its_last_byte(machine):
    overrun = machine.run("tensor", machine.c10())[0].access.overrun
    assert (overrun.owner, overrun.distance, overrun.block_bytes) == ("tensor", 0, 12)


@on_both
def test_only_the_calling_thread_is_guarded(machine):
    assert machine.run("other_thread")[1] == {"guarded": "0"}


@on_both
def test_a_request_over_the_limit_fails(machine):
    assert machine.run("too_large")[1] == {"granted": "0", "events": str(SAW_FAILED_ALLOCATION)}


@on_both
def test_the_cap_on_the_footprint_stops_growth_and_leaves_room_for_an_error(machine):
    said = machine.run("grow", 40)[1]
    assert 30 <= int(said["megabytes"]) <= 50
    assert (said["small"], said["events"]) == ("1", str(SAW_FAILED_ALLOCATION))


@on_both
def test_a_block_is_new_once_and_computes_as_before(machine):
    blocks = blocks_of(library_at(str(machine.c10())), re.compile(rb"covered|constant"))
    outcome, said = machine.run("cover", machine.c10(), 5, *blocks)
    calls = [tuple(map(int, said[f"call{number}"].split())) for number in range(4)]
    assert calls == [(5, SAW_NEW_BLOCKS), (5, 0), (40, SAW_NEW_BLOCKS), (40, 0)]
    # The last call runs into the library's own trap.
    assert outcome.death.signal == ("SIGTRAP" if machine.is_arm else "SIGILL")
    assert outcome.death.frames[0].function == "covered"


def test_the_runtime_compiles_for_macos_with_what_its_self_test_needs():
    path = cross_runtime(MACOS)
    assert b"__interpose" in path.read_bytes()
    library = library_at(str(path))
    blocks = blocks_of(library, re.compile(rb"opfuzz_sample"))
    assert len(blocks) > 1 and {library.name_at(block) for block in blocks} == {b"opfuzz_sample"}
