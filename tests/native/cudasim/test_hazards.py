"""Races, undefined values, barriers and masks, each beside code that only looks like it."""

import ctypes
import re

import pytest

from opfuzz._native import cudasim
from optriage.evidence.device_reports import read_device_report

TILE = ".shared .align 16 .b32 tile[64];"
# %r1 is this thread's word of the tile, %r2 that of thread t ^ {other}, and %x0 its word of %a.
PLACES = """mov.u32 %r0, tile; mad.lo.u32 %r1, %t, 4, %r0; xor.b32 %r2, %t, {other};
    mad.lo.u32 %r2, %r2, 4, %r0; mad.wide.u32 %x0, %t, 4, %a; setp.eq.u32 %p0, %t, 0;"""
FILL, SYNC, GIVE = "st.shared.u32 [%r1], %t;", "bar.sync 0;", "st.global.u32 [%x0], %r3;"
PEEK, WARP_SYNC = "ld.shared.u32 %r3, [%r2];", "bar.warp.sync -1;"
BLOCK = "mov.u32 %r9, %ctaid.x;"
PUBLISH = f"""{BLOCK} mad.wide.u32 %x1, %r9, 4, %a; add.u32 %r8, %r9, 7; st.global.u32 [%x1+8], %r8;
    {{fence}} atom.global.add.u32 %r4, [%a], 1; setp.eq.u32 %p1, %r4, 1;
    @%p1 ld.global.u32 %r3, [%a+8]; @%p1 st.global.u32 [%a+4], %r3;"""
# An undefined value in %r3 decides which of two things happens.
EITHER = PEEK + "setp.gt.s32 %p1, %r3, 0; @%p1 bra other; {} bra past; other: {} past:"
ONE, TWO, OVERWRITE = (f"st.global.u32 [%x0], {value};" for value in (1, 2, 3))

CASES = {
    "a missing barrier": ("race", FILL + PEEK + GIVE, {"other": 32}),
    "a barrier": (None, FILL + SYNC + PEEK + GIVE, {"other": 32}),
    "lanes that do not meet": ("race", FILL + PEEK + GIVE, {}),
    "lanes that meet": (None, FILL + WARP_SYNC + PEEK + GIVE, {}),
    "a meeting of one warp, between two": ("race", FILL + WARP_SYNC + PEEK + GIVE, {"other": 32}),
    "a write after a read": (
        "race",
        FILL + SYNC + PEEK + "st.shared.u32 [%r1], 99;" + GIVE,
        {"other": 32},
    ),
    "a racy read that is dropped": (
        None,
        FILL + SYNC + PEEK + "st.shared.u32 [%r1], 99; and.b32 %r3, %r3, 0;" + GIVE,
        {"other": 32},
    ),
    "copies of a load, of which one is stored": (
        None,
        "ld.global.u32 %r3, [%a]; add.u32 %r3, %r3, 1; @%p0 st.global.u32 [%a], %r3;",
        {},
    ),
    "copies of a load, which steer only arithmetic": (
        None,
        """ld.global.u32 %r3, [%a]; and.b32 %r4, %r3, 1; setp.eq.u32 %p1, %r4, 0; @%p1 bra DONE;
        add.u32 %r3, %r3, 2; DONE: add.u32 %r3, %r3, 1; @%p0 st.global.u32 [%a], %r3;""",
        {},
    ),
    "a read that a meeting orders, beside a racy one that is dropped": (
        None,
        f"""ld.global.u32 %r3, [%a]; {WARP_SYNC} ld.global.u32 %r4, [%a]; add.u32 %r5, %r3, 1;
        @%p0 st.global.u32 [%a], %r5; setp.eq.u32 %p1, %t, 1; @%p1 {GIVE}""",
        {},
    ),
    "a racy read that steers a store": (
        "race",
        f"""{FILL} {SYNC} {PEEK} st.shared.u32 [%r1], 99; setp.eq.u32 %p1, %r3, 99; @%p1 bra DONE;
        {GIVE} DONE: ret;""",
        {"other": 32},
    ),
    "copies of a load, which all use": (
        "race",
        "ld.global.u32 %r3, [%a]; add.u32 %r4, %r3, 1; @%p0 st.global.u32 [%a], %r4;@!%p0 " + GIVE,
        {},
    ),
    "writes of different values": ("race", "st.global.u32 [%a], %t;", {}),
    "writes of one value, then reads": (
        None,
        "st.shared.u32 [tile], 5; ld.shared.u32 %r3, [tile];" + GIVE,
        {},
    ),
    "neighbouring bytes": (
        None,
        "cvt.u64.u32 %x1, %t; add.u64 %x1, %x1, %a; st.global.u8 [%x1], %t;",
        {},
    ),
    "a look at a maximum, before an atomic raises it": (
        None,
        "ld.global.u32 %r3, [%a]; setp.gt.u32 %p1, %t, %r3; @%p1 red.global.max.u32 [%a], %t;",
        {},
    ),
    "a maximum that is used before it is complete": (
        "race",
        f"{FILL} {SYNC} red.shared.max.u32 [tile], %t; ld.shared.u32 %r3, [tile]; {GIVE}",
        {"other": 32},
    ),
    "atomics": (None, "red.global.add.u32 [%a], 1;", {"blocks": 3}),
    "a store among atomics": (
        "race",
        "red.global.add.u32 [%a], 1; @%p0 st.global.u32 [%a], 0;",
        {},
    ),
    "volatile in place of a barrier": (
        "race",
        (FILL + PEEK).replace(".shared", ".volatile.shared") + GIVE,
        {"other": 32},
    ),
    "a lost update between blocks": (
        "race",
        "ld.global.u32 %r3, [%a]; add.u32 %r3, %r3, 1; st.global.u32 [%a], %r3;",
        {"blocks": 2, "threads": 1},
    ),
    "a byte that is written after another block has read its word": (
        "race",
        f"""{BLOCK} setp.eq.u32 %p1, %r9, 0; @%p1 ld.global.v2.u32 {{%r3, %r4}}, [%a];
        @%p1 st.global.u32 [%a+16], %r4; @!%p1 st.global.u8 [%a+5], 1;""",
        {"blocks": 2, "threads": 1},
    ),
    "a byte beside the word that another block has read": (
        None,
        f"""{BLOCK} setp.eq.u32 %p1, %r9, 0; @%p1 ld.global.v2.u32 {{%r3, %r4}}, [%a];
        @%p1 st.global.u32 [%a+16], %r4; @!%p1 st.global.u8 [%a+8], 1;""",
        {"blocks": 2, "threads": 1},
    ),
    "a read of global memory that a barrier puts before a write": (
        None,
        f"ld.global.u32 %r3, [%a]; {SYNC} add.u32 %r3, %r3, %t; add.u32 %r3, %r3, 1; {GIVE}",
        {},
    ),
    "a racy read after more reads than the log holds": (
        "race",
        f"""mov.u32 %r5, 0; AGAIN: ld.global.u32 %r4, [%x0]; add.u32 %r5, %r5, 1;
        setp.lt.u32 %p1, %r5, 20000; @%p1 bra AGAIN;
        ld.global.u32 %r3, [%a]; add.u32 %r3, %r3, 1; {GIVE}""",
        {"threads": 32},
    ),
    "a last block after a fence": (
        None,
        PUBLISH.format(fence="membar.gl;"),
        {"blocks": 2, "threads": 1},
    ),
    "a last block with no fence": ("race", PUBLISH.format(fence=""), {"blocks": 2, "threads": 1}),
    "a barrier that some go round": ("barrier", "@%p0 bra past;" + SYNC + "past:" + FILL, {}),
    "a thread that has left": (None, "@%p0 ret;" + SYNC + FILL, {}),
    "two barriers": (
        "barrier",
        f"setp.lt.u32 %p1, %t, 32; @%p1 bra low; {SYNC} ret; low: {SYNC}",
        {},
    ),
    "a barrier for more threads than come": (
        "barrier",
        "setp.lt.u32 %p1, %t, 32; @%p1 bra low; bar.sync 1, 64; ret; low: bar.sync 2, 64;",
        {},
    ),
    "a mask without its lane": ("mask", "shfl.sync.idx.b32 %r3, %t, 0, 31, 0xffff;", {}),
    "a mask that names a lane at a barrier": (
        "mask",
        f"@%p0 bra past; vote.sync.any.pred %p1, %p0, -1; past: {SYNC}",
        {},
    ),
    "an idle lane's value": (
        "mask",
        "shfl.sync.down.b32 %r3, %t, 8, 31, -1;" + GIVE,
        {"threads": 16},
    ),
    "an idle lane's value that is dropped": (
        None,
        "shfl.sync.down.b32 %r3, %t, 8, 31, -1; @%p0 " + GIVE,
        {"threads": 16},
    ),
    "undefined in a result": ("uninitialized", PEEK + GIVE, {}),
    "undefined in an address": (
        "uninitialized",
        PEEK + "and.b32 %r3, %r3, 3; mad.wide.u32 %x1, %r3, 4, %a; ld.global.u32 %r3, [%x1];",
        {},
    ),
    "undefined in a branch": (
        "uninitialized",
        PEEK + f"setp.gt.s32 %p1, %r3, 0; @%p1 bra past; mov.u32 %r3, 1; {GIVE} past:",
        {},
    ),
    "undefined selects a store": ("uninitialized", EITHER.format(ONE, TWO), {}),
    "undefined selects a store that is overwritten": (
        None,
        EITHER.format(ONE, TWO) + OVERWRITE,
        {},
    ),
    "undefined selects a store that is read back, and overwritten": (
        "uninitialized",
        EITHER.format(ONE, TWO)
        + "ld.global.u32 %r4, [%x0];"
        + OVERWRITE
        + "st.global.u32 [%a], %r4;",
        {"threads": 1},
    ),
    "undefined selects where to store": (
        "uninitialized",
        EITHER.format(ONE, "st.global.u32 [%x0+4], 2;") + OVERWRITE,
        {"threads": 1},
    ),
    "undefined selects the address of a store": (
        "uninitialized",
        EITHER.format(ONE, "add.u64 %x0, %x0, 4;" + TWO) + OVERWRITE,
        {"threads": 1},
    ),
    "undefined, and not selected": (
        None,
        PEEK + "setp.lt.u32 %p1, %t, 99; selp.b32 %r3, %t, %r3, %p1;" + GIVE,
        {},
    ),
    "undefined padding that is masked": (
        None,
        "st.shared.u16 [%r1], 3; ld.shared.u32 %r3, [%r1]; and.b32 %r3, %r3, 0xffff;" + GIVE,
        {},
    ),
    "a copy that is not waited for": (
        "uninitialized",
        "cp.async.ca.shared.global [%r1], [%x0], 4; cp.async.commit_group; cp.async.wait_group 1;"
        "ld.shared.u32 %r3, [%r1];" + GIVE,
        {},
    ),
    "a copy that is": (
        None,
        "cp.async.ca.shared.global [%r1], [%x0], 4; cp.async.commit_group; cp.async.wait_group 0;"
        "ld.shared.u32 %r3, [%r1];" + GIVE,
        {},
    ),
}


def fault_of(gpu, body, other=1, threads=64, **options):
    result = gpu.buffer("I", [0] * 64)
    gpu.run(PLACES.format(other=other) + body, result, threads=threads, before=TILE, **options)
    gpu.api.cudasim_check_result(result, result.size)
    assert not gpu.status.why_void
    report = read_device_report(gpu.printed)
    assert bool(report) == bool(gpu.status.events & cudasim.HAZARD), gpu.printed
    return report


@pytest.mark.parametrize("name", CASES)
def test_only_a_hazard_is_reported(gpu, name):
    fault, body, options = CASES[name]
    report = fault_of(gpu, body, **options)
    assert (report and report.fault) == fault, gpu.printed


def test_nothing_races_with_an_earlier_launch(gpu):
    result = gpu.buffer("Q", [0] * 64)
    for bits, step in ((64, 8), (8, 1), (32, 4), (64, 8)):
        body = f"""xor.b32 %r0, %t, {step}; mad.wide.u32 %x0, %r0, {step}, %a;
            ld.global.u{bits} %x1, [%x0]; add.u64 %x1, %x1, 1; st.global.u{bits} [%x0], %x1;"""
        assert gpu.run(body, result, threads=64) == 0
    assert gpu.printed == "" and result.read("Q")[-1] == 2


def test_a_race_names_both_accesses_by_their_lines_outside_any_library(gpu):
    files = '.file 1 "/home/me/my kernel.cu"\n.file 2 "/usr/local/cuda/include/intrinsics.hpp"\n'
    inlined = "\n.loc 1 12 3\n.loc 2 300 1, function_name $L__f, inlined_at 1 12 3\n"
    body = PLACES.format(other=32) + "\n.loc 1 10 3\n" + FILL + inlined + PEEK + GIVE
    gpu.run(body, gpu.buffer("I", [0] * 64), threads=64, before=files + TILE)
    site = read_device_report(gpu.printed).at
    assert (site.source, site.other_source) == (
        "/home/me/my kernel.cu:12",
        "/home/me/my kernel.cu:10",
    )
    threads = [int(re.search(r"\d+", one)[0]) for one in (site.thread, site.other_thread)]
    assert threads[0] ^ threads[1] == 32 and "block (64,1,1)" in site.launch


def test_looking_into_a_race_leaves_memory_as_one_run_does(gpu):
    counter = gpu.buffer("I", [5, 0])
    body = """ld.global.u32 %r3, [%a]; add.u32 %r3, %r3, 1; setp.eq.u32 %p0, %t, 0;
        @%p0 st.global.u32 [%a], %r3; red.global.add.u32 [%a+4], 1;"""
    assert gpu.run(body, counter, threads=64) == 0
    assert counter.read("I") == [6, 64] and gpu.printed == ""


@pytest.mark.parametrize("other", ["second[4]", "second[]"])
def test_an_overrun_of_a_shared_array_does_not_land_in_the_next(gpu, other):
    before = f".shared .align 4 .b32 first[4]; .extern .shared .align 4 .b32 {other};"
    body = "st.shared.u32 [first+{}], 1; st.shared.u32 [second+12], 1;"
    assert gpu.run(body.format(12), before=before, shared=(48 << 10) - 32) == 0
    assert gpu.run(body.format(16), before=before, shared=16) != 0
    assert "at 0 bytes past the end of 16 bytes of shared memory" in gpu.printed


def allocated(gpu, size):
    pointer = ctypes.c_void_p()
    assert gpu.api.cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(size)) == 0
    return pointer.value


@pytest.mark.parametrize(("threads", "fault"), [(31, "unwritten"), (32, None)])
def test_what_no_thread_wrote_is_reported_as_the_host_reads_it(gpu, threads, fault):
    result = allocated(gpu, 128)
    gpu.run("mad.wide.u32 %x0, %t, 4, %a; st.global.u32 [%x0], %t;", result, threads=threads)
    assert gpu.printed == ""
    gpu.api.cudaMemcpy(
        ctypes.create_string_buffer(128), ctypes.c_void_p(result), ctypes.c_size_t(128)
    )
    report = read_device_report(gpu.printed)
    assert (report and report.fault) == fault


def test_only_defined_memory_equals_the_hosts(gpu):
    new, poison = allocated(gpu, 6), b"\xbe" * 6
    assert not gpu.api.cudasim_equals(new, 6, poison)
    gpu.api.cudasim_fill_argument(new, 4, b"\xbe", 1, 0)
    assert gpu.api.cudasim_equals(new, 4, poison) and not gpu.api.cudasim_equals(new, 6, poison)
    gpu.api.cudasim_fill_argument(new, 6, b"abc", 3, 0)
    assert gpu.api.cudasim_equals(new + 1, 5, b"bcabc")
    assert not gpu.api.cudasim_equals(new, 6, b"abcabd")
    assert not gpu.api.cudasim_equals(new, 7, b"abcabc\xbe")


@pytest.mark.parametrize(
    ("index", "elements", "fault"),
    [
        ("mad.lo.s32 %r1, %r9, 32, %t; cvt.s64.s32 %x0, %r1;", 2**31, None),
        ("mad.lo.s32 %r1, %r9, 32, %t; cvt.s64.s32 %x0, %r1;", 2**31 + 32, "bad-access"),
        ("mad.lo.u32 %r1, %r9, 32, %t; cvt.u64.u32 %x0, %r1;", 2**32 + 32, "race"),
        ("cvt.u64.u32 %x0, %t; mad.wide.u32 %x0, %r9, 32, %x0;", 2**32 + 32, None),
    ],
)
def test_a_huge_tensor_is_only_reserved_and_its_last_block_runs(gpu, index, elements, fault):
    result = allocated(gpu, 4 * elements)
    body = f"{BLOCK} {index} shl.b64 %x0, %x0, 2; add.s64 %x0, %x0, %a; st.global.u32 [%x0], 1;"
    gpu.run(body, result, blocks=elements // 32)
    assert gpu.api.cudaFree(ctypes.c_void_p(result)) == 0
    report = read_device_report(gpu.printed)
    assert (report and report.fault) == fault and gpu.status.events & cudasim.SAMPLED


def test_a_kernel_cannot_reach_the_other_devices_memory(gpu):
    assert gpu.api.cudaSetDevice(1) == 0
    result = gpu.buffer("I", [0])
    assert gpu.run("st.global.u32 [%a], 1;", result) == 0
    assert gpu.api.cudaSetDevice(0) == 0
    assert gpu.run("st.global.u32 [%a], 1;", result) != 0
    assert read_device_report(gpu.printed).fault == "device"


def test_vector_atomics_and_the_product_of_doubles(gpu):
    sums = gpu.buffer("f", [1, 2])
    assert (
        gpu.run("mov.f32 %f0, 1.0; mov.f32 %f1, 0.5; red.global.add.v2.f32 [%a], {%f0, %f1};", sums)
        == 0
    )
    assert sums.read("f") == [33, 18]
    # A holds its rows' numbers and B its columns', four deep.
    body = """shr.u32 %r1, %t, 2; cvt.rn.f64.u32 %g0, %r1; mov.f64 %g1, 1.0;
        mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%g2, %g3}, {%g0}, {%g0}, {%g1, %g1};
        cvt.rzi.u32.f64 %r0, %g3;"""
    assert gpu.each_thread(body) == [1 + 4 * (t // 4) * (t % 4 * 2 + 1) for t in range(32)]
