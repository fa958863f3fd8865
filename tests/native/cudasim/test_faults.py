"""What the simulated GPU reports, what it refuses, and what it will not judge."""

import ctypes
import struct

import pytest

from opfuzz._native import cudasim
from optriage.case.model import Case, Tensor
from optriage.evidence.device_reports import read_device_report
from optriage.evidence.outcome import Detectors, Outcome
from optriage.evidence.simulator_reports import read_access, read_refused_launch
from optriage.finding.model import Finding
from optriage.oracle.judging import sentence
from simulated_gpu import HEADER

INVALID_VALUE, ILLEGAL_ADDRESS, MISALIGNED, NOT_SUPPORTED = 1, 700, 716, 801
CASE = Case("t::f", {"data": Tensor("float32", (3,)), "other": Tensor("float32", (3,))})
KEEP = "st.global.u32 [%b], %r0;"


@pytest.fixture
def arguments(gpu):
    buffers = [gpu.buffer("f", [1, 2, 3]) for _ in CASE.args]
    for number, buffer in enumerate(buffers):
        gpu.api.cudasim_fill_argument(buffer.address, 0, b"", 0, number)
    return buffers


def said(gpu):
    """As a user reads it."""
    report = read_device_report(gpu.printed)
    outcome = Outcome("raised").having(report, read_access(gpu.printed, CASE))
    assert (report.tool, report.site) == ("cudasim", "kernel")
    return sentence(Finding("memory", (CASE,), "cudasim", Detectors(), outcome, "device-fault"))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("st.global.u32 [%a+12], 0;", "writes 4 bytes just past the end of `data` (float32[3])."),
        ("st.global.u64 [%b+8], 0;", "writes 8 bytes just past the end of `other` (float32[3])."),
        ("st.u8 [%b+-9], 0;", "writes 1 byte at 9 bytes before the start of `other` (float32[3])."),
        (
            "red.global.add.u32 [%a+0x400000000], 1;",
            "writes 4 bytes at 17,179,869,172 bytes past the end of `data` (float32[3]).",
        ),
        ("st.global.u32 [0], 0;", "writes 4 bytes through a null pointer."),
        ("st.global.u32 [%a+0x4000000000000000], 0;", "writes 4 bytes at an invalid address."),
        (
            ".shared .b32 s[2]; st.shared.u32 [s+8], 0;",
            "writes 4 bytes just past the end of its 8 bytes of shared memory.",
        ),
        (
            f".local .b32 l[2]; ld.local.u32 %r0, [l+16]; {KEEP}",
            "reads 4 bytes at 8 bytes past the end of its 8 bytes of local memory. "
            "The value is used.",
        ),
    ],
)
def test_a_stray_access_is_named_by_its_argument_and_distance(gpu, arguments, body, expected):
    assert gpu.run(body, *arguments) == ILLEGAL_ADDRESS
    assert said(gpu) == f"A kernel {expected}"


@pytest.mark.parametrize("access", ["st.global.u32 [%x0], 0;", "ld.global.u32 %r0, [%x0];" + KEEP])
@pytest.mark.parametrize(
    ("moved", "status"),
    [
        (8, 0),
        (12, ILLEGAL_ADDRESS),
        (-4, ILLEGAL_ADDRESS),
        (2**32, ILLEGAL_ADDRESS),
        (2, MISALIGNED),
    ],
)
def test_each_lane_of_a_warp_is_checked(gpu, arguments, access, moved, status):
    body = f"setp.eq.u32 %p0, %t, 21; selp.b64 %x0, {moved}, 0, %p0; add.s64 %x0, %x0, %a;"
    assert gpu.run(body + access, *arguments) == status
    assert not status or "by thread (21,0,0)" in gpu.printed


def test_accesses_up_to_the_last_byte_are_no_fault(gpu, arguments):
    body = "ld.global.v2.u32 {%r0, %r1}, [%a]; ld.global.u8 %r2, [%a+11]; st.u32 [%b+8], %r1;"
    assert gpu.run(body, *arguments) == 0
    assert (arguments[1].read("f"), gpu.printed) == ([1, 2, 2], "")


def test_a_vector_needs_the_alignment_of_its_whole(gpu, arguments):
    assert gpu.run("ld.global.v2.u32 {%r0, %r1}, [%a+4];", *arguments) == MISALIGNED
    assert "reads 8 bytes at a misaligned address, 4 bytes into `data`" in said(gpu)


def test_freed_memory_stays_freed_when_more_is_allocated(gpu, arguments):
    assert gpu.api.cudaFree(arguments[0]) == 0
    gpu.buffer("f", [1, 2, 3])
    assert gpu.run("st.global.u32 [%a], 0;", *arguments) == ILLEGAL_ADDRESS
    assert "`data` (float32[3]) after it was freed" in said(gpu)
    assert gpu.api.cudaFree(arguments[0]) == INVALID_VALUE


def test_a_kernel_reaches_host_memory_only_if_it_is_pinned(gpu):
    host = ctypes.c_int32()
    assert gpu.run("st.u32 [%a], 7;", ctypes.addressof(host)) == ILLEGAL_ADDRESS
    assert "which is in host memory" in said(gpu)
    gpu.renew()
    gpu.api.cudaHostRegister(ctypes.byref(host), ctypes.c_size_t(4))
    assert (gpu.run("st.u32 [%a], 7;", ctypes.addressof(host)), host.value) == (0, 7)
    gpu.api.cudaHostUnregister(ctypes.byref(host))


@pytest.mark.parametrize(
    ("then", "used"),
    [
        ("", False),
        (f"mov.u32 %r0, 1; {KEEP}", False),
        (f"setp.eq.u32 %p0, %t, 99; selp.b32 %r0, %r0, 1, %p0; {KEEP}", False),
        (
            "setp.eq.u32 %p0, %t, 99; setp.ne.u32 %p1, %r0, 5; and.pred %p2, %p0, %p1; @%p2 trap;",
            False,
        ),
        (f"add.u32 %r1, %r0, 1; cvt.rn.f32.u32 %r0, %r1; {KEEP}", True),
        ("setp.eq.u32 %p0, %r0, 5; @%p0 bra END; add.u32 %r1, %t, 1; END:", True),
        ("mad.wide.u32 %a, %r0, 0, %a; ld.global.u32 %r1, [%a];", True),
    ],
)
def test_a_bad_load_says_whether_its_value_is_used(gpu, arguments, then, used):
    status = gpu.run(f"ld.global.u32 %r0, [%a+12]; {then}", *arguments)
    assert status == ILLEGAL_ADDRESS * used and gpu.status.events & cudasim.FAULT
    assert ("The value is used." if used else "not used, so a GPU may drop") in said(gpu)


@pytest.mark.parametrize(("added", "status"), [(0x1, 0), (0x10000, ILLEGAL_ADDRESS)])
def test_the_last_half_word_may_be_swapped_if_the_rest_of_its_word_stays(gpu, added, status):
    body = f"ld.global.u32 %r0, [%a]; add.u32 %r1, %r0, {added}; atom.cas.b32 %r2, [%a], %r0, %r1;"
    assert gpu.run(body, gpu.buffer("H", [1]), threads=1) == status


def test_a_fault_sticks_until_the_next_call_and_costs_no_restart(gpu, arguments):
    gpu.run("st.global.u32 [%a+12], 0;", *arguments)
    assert gpu.run("st.global.u32 [%a], 0;", *arguments) == ILLEGAL_ADDRESS
    assert gpu.api.cudaDeviceSynchronize() == gpu.api.cudaGetLastError() == ILLEGAL_ADDRESS
    gpu.renew()
    assert (gpu.api.cudaGetLastError(), arguments[0].read("f")) == (0, [1, 2, 3])


@pytest.mark.parametrize(
    "launch",
    [
        {"grid": (0, 1, 1)},
        {"grid": (1, 65536, 1)},
        {"block": (1025, 1, 1)},
        {"block": (33, 32, 1)},
        {"block": (1, 1, 65)},
        {"shared": 48 * 1024 + 1},
        {"threads": 65, "directives": ".maxntid 64"},
        {"threads": 32, "directives": ".reqntid 64"},
    ],
)
def test_a_launch_past_a_limit_is_refused_and_spoils_nothing(gpu, launch):
    assert gpu.run("trap;", **launch) == INVALID_VALUE
    assert read_refused_launch(gpu.printed).kernel == "kernel"
    assert gpu.api.cudaDeviceSynchronize() == 0
    assert gpu.run("", grid=(1, 65535, 1), block=(1, 1, 1)) == gpu.run("", shared=48 * 1024) == 0


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("tex.1d.v4.f32.s32 {%f0, %f1, %f2, %f3}, [%x0, {%r0}];", "lacks tex.1d"),
        ("mov.u32 %r0, %envreg3;", "%envreg3"),
        ("LOOP: add.u32 %r0, %r0, 1; bra LOOP;", cudasim.OVER_BUDGET),
        ("bra NOWHERE;", "cannot read the label NOWHERE"),
    ],
)
def test_what_cannot_be_simulated_voids_the_call(gpu, body, reason):
    assert gpu.run(body, threads=64) == NOT_SUPPORTED
    assert reason in gpu.status.why_void and not gpu.status.events & cudasim.FAULT


def test_an_unknown_instruction_that_is_not_reached_does_no_harm(gpu):
    assert gpu.each_thread("mov.u32 %r0, 1; bra END; wgmma.fence.sync.aligned; END:") == [1] * 32


def test_a_closed_library_voids_the_call(gpu):
    assert gpu.api.cufftCreate(None) != 0
    assert gpu.status.why_void == "it needs cuFFT, which is closed"


def test_nothing_is_known_of_memory_after_a_kernel_without_ptx(gpu, arguments):
    assert gpu.launch(b"\x7fELF and machine code", "kernel", []) == 0
    assert gpu.status.events & cudasim.SKIPPED_KERNEL
    assert gpu.buffer("i", [5]).read("i") == [5]
    assert gpu.run("ld.global.u32 %r0, [%a];", *arguments) == NOT_SUPPORTED
    gpu.renew()
    copy = ctypes.create_string_buffer(4)
    assert gpu.api.cudaMemcpy(copy, arguments[0], ctypes.c_size_t(4)) == NOT_SUPPORTED
    assert "a kernel that was not run" in gpu.status.why_void


def test_torchs_fill_kernel_needs_no_ptx(gpu):
    name = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIsEEEEviT0_T1_"
    filled = gpu.buffer("h", [0] * 4)
    assert gpu.launch(b"\x7fELF and machine code", name, [3, 7, filled]) == 0
    assert filled.read("h") == [7, 7, 7, 0] and not gpu.status.events


def _entry(kind, architecture, body, flags=0, size=0):
    header = struct.pack(
        "<HHIQI8xI8xQ8xQ", kind, 0, 64, len(body), len(body), architecture, flags, size
    )
    return header + body


@pytest.mark.parametrize("packing", ["plain", "lz4", "zstd"])
def test_a_fat_binary_gives_the_newest_ptx_that_fits(gpu, packing):
    def ptx(value):
        body = f".reg .b64 %a; ld.param.u64 %a, [a]; st.global.u32 [%a], {value};"
        return f"{HEADER}.entry k(.param .u64 a) {{ {body} }}\0".encode()

    text, room = ptx(2), ctypes.create_string_buffer(1000)
    if packing == "lz4":
        size = ctypes.CDLL("liblz4.so.1").LZ4_compress_default(text, room, len(text), len(room))
    elif packing == "zstd":
        size = ctypes.CDLL("libzstd.so.1").ZSTD_compress(room, len(room), text, len(text), 1)
    flags = {"plain": 0, "lz4": 0x2000, "zstd": 0x8000}[packing]
    wanted = _entry(1, 90, room.raw[:size] if flags else text, flags, len(text))
    entries = (
        _entry(2, 120, b"machine code") + _entry(1, 70, ptx(1)) + wanted + _entry(1, 130, ptx(3))
    )
    result = gpu.buffer("i", [0])
    assert (
        gpu.launch(struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries, "k", [result])
        == 0
    )
    assert result.read("i") == [2]
