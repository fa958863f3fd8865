"""Reads the functions and blocks of libraries that zig has built for macOS and for Arm."""

import ctypes
import re
import struct

import pytest
from toolchains import ARM_LINUX, BUILT, MACOS, build, compiler, run

from opfuzz._native import arm64, macos
from opfuzz._native.coverage_plan import TORCH_KERNELS, blocks_of
from opfuzz._native.crash_report import read_death
from opfuzz._native.libraries import library_at
from optriage.evidence.cpp_names import simplify
from optriage.evidence.frames import is_outside_operators, meaningful_functions
from optriage.evidence.outcome import Death

EVERYTHING = re.compile(rb"")
IN_CPP = {"at::native::pool_out", "at::native::cpu_kernel", "std::fill", "plain"}


def kernels(target, name, *flags):
    language = ("-x", "objective-c++", "-fblocks") if target == MACOS else ("-x", "c++")
    linking = ("-undefined", "dynamic_lookup") if target == MACOS else ()
    flags = "-std=c++17", "-fno-exceptions", "-shared", *linking, *flags
    return build(target, "kernels.mm", name, *flags, before=language)


def frames_in(path):
    """Gives a frame for the last instruction of each function."""
    ends = (start + len(code) - 1 for start, code in library_at(str(path)).functions(EVERYTHING))
    report = "".join(f"frame {end} {path}\n" for end in ends)
    return read_death(report, None, Death()).death.frames


@pytest.fixture(scope="module")
def dylib():
    return kernels(MACOS, "libtorch_cpu.dylib", "-g")


def test_a_function_has_one_name_on_macos_and_on_linux(dylib):
    on_mac, on_linux = frames_in(dylib), frames_in(kernels(None, "libtorch_cpu.so"))
    assert {frame.function for frame in on_linux} >= IN_CPP
    others = {"at::native::mps::var_mps", "-[Graph encode:into:]", "with_table"}
    assert {frame.function for frame in on_mac} - {"run__thunk"} == IN_CPP | others
    for frames in (on_mac, on_linux):  # a lambda is put down to the kernel that it is written in
        helper = next(frame for frame in frames if frame.function == "at::native::cpu_kernel")
        assert meaningful_functions((helper,)) == ["at::native::pool_out"]


@pytest.mark.parametrize(
    "symbol",
    [
        "void at::native::cpu_kernel<at::native::f(int)::{lambda(long)#2}>(std::vector<int>)",
        "void at::native::cpu_kernel<at::native::f(int)::$_1>(std::__1::vector<int>)",
        "void at::native::cpu_kernel<at::native::f(int)::'lambda0'(long)>(int)",
        "void at::native::cpu_kernel<at::native::f(int)::$_0::operator()() const::'lambda'()>(int)",
    ],
)
def test_each_demangler_spells_lambdas_its_own_way(symbol):
    assert simplify(symbol) == ("at::native::cpu_kernel", ("at::native::f",))


def test_blocks_of_objective_c_count_as_kernels(dylib):
    library = library_at(str(dylib))
    covered = {library.name_at(block) for block in blocks_of(library, TORCH_KERNELS)}
    assert sum(b"block_invoke" in name for name in covered) == 2
    assert library.mentions("plain") and not library.mentions("absent")


@pytest.mark.parametrize(("magic", "entry"), [(0xCAFEBABE, ">IIIII"), (0xCAFEBABF, ">IIQQQ")])
def test_a_universal_file_is_read_for_its_arm_part(dylib, tmp_path, magic, entry):
    image, for_intel = dylib.read_bytes(), struct.pack(entry, 0x01000007, 3, 4096, 16, 12)
    header = struct.pack(">II", magic, 2) + for_intel
    header += struct.pack(entry, 0x0100000C, 0, 1 << 14, len(image), 14)
    (path := tmp_path / dylib.name).write_bytes(header.ljust(1 << 14, b"\0") + image)
    assert frames_in(path) == frames_in(dylib)
    assert blocks_of(library_at(str(path)), EVERYTHING) == blocks_of(
        library_at(str(dylib)), EVERYTHING
    )


def test_a_function_with_no_symbol_does_not_take_its_neighbours_name(dylib, tmp_path):
    image, whole = bytearray(dylib.read_bytes()), library_at(str(dylib))
    start = next(whole.functions(re.compile(rb"plain")))[0]
    symbol = re.search(rb"(?s)\x0f\x01.." + re.escape(struct.pack("<Q", start)), image)
    image[symbol.start()] = 0
    # Apple's linker lists where functions start. zig's leaves the list empty.
    command = image.index(struct.pack("<II", 0x26, 16))
    struct.pack_into("<II", image, command + 8, len(image), 4)
    image += bytes([start & 0x7F | 0x80, start >> 7 & 0x7F | 0x80, start >> 14, 0])
    (path := tmp_path / "libless.dylib").write_bytes(image)
    less = library_at(str(path))
    assert (whole.name_at(start), less.name_at(start)) == (b"plain", None)
    assert less.name_at(start - 1) == whole.name_at(start - 1) is not None


def test_a_damaged_file_is_no_library(dylib, tmp_path):
    for size in (4, 20, 200, dylib.stat().st_size // 2):
        (path := tmp_path / f"lib{size}.dylib").write_bytes(dylib.read_bytes()[:size])
        assert library_at(str(path)) is None


def test_data_among_instructions_gets_no_breakpoint(dylib):
    start, code = next(library_at(str(dylib)).functions(re.compile(rb"with_table")))
    assert arm64.block_starts(start, code) == {start, start + 4}
    elf = library_at(str(build(ARM_LINUX, "c10.c", "libconstant.so", "-shared")))
    start, code = next(elf.functions(re.compile(rb"constant")))
    assert len(code) == 16
    # Where the file does not mark it, the load that reads it tells.
    assert arm64.block_starts(start, code + b"\x28\0\0\x54" * 2) == {start, start + 8}


def test_apples_libraries_are_never_blamed():
    path = "/System/Library/Frameworks/MetalPerformanceShaders.framework/MPSCore"
    assert is_outside_operators(read_death(f"frame 8 {path}", None, Death()).death.frames)


def test_the_report_names_the_signal_of_a_process_that_exits_instead():
    assert read_death("signal 6\n", None, Death(exit_status=134)).death == Death("SIGABRT")


TRANSFERS = {
    "ldrb w0, [x1]": ("read", 1),
    "ldrsw x0, [x1, x2, lsl 2]": ("read", 4),
    "strh w0, [x1], 2": ("write", 2),
    "stur x0, [x1, -3]": ("write", 8),
    "ldr d0, [x1, 8]": ("read", 8),
    "str q0, [x1]": ("write", 16),
    "ldp w0, w1, [x2]": ("read", 8),
    "ldpsw x0, x1, [x2]": ("read", 8),
    "stp x0, x1, [x2]": ("write", 16),
    "ldp d0, d1, [x2]": ("read", 16),
    "stp q0, q1, [x2]": ("write", 32),
    "ldaxr w0, [x1]": ("read", 4),
    "stlr x0, [x1]": ("write", 8),
    "casal w0, w1, [x2]": ("write", 4),
    "ldaddal x0, x1, [x2]": ("write", 8),
    "ldapr w0, [x1]": ("read", 4),
    "ld1 {v0.4s, v1.4s}, [x0], 32": ("read", 32),
    "st3 {v0.8b, v1.8b, v2.8b}, [x0]": ("write", 24),
    "ld1r {v0.4s}, [x0]": ("read", 4),
    "ld1 {v0.h}[5], [x0]": ("read", 2),
    "st1 {v0.d}[1], [x0]": ("write", 8),
    "st2 {v0.s, v1.s}[1], [x0]": ("write", 8),
    "ld1w {z0.s}, p0/z, [x0]": ("read", None),
    "st1d {z0.d}, p0, [x0]": ("write", None),
    "add x0, x1, x2": (None, None),
}


def test_an_arm_instruction_tells_its_access():
    lines = ".arch armv8.3-a+sve", ".type all,%function", "all:", *TRANSFERS, ".size all,.-all\n"
    assembler, source = compiler(ARM_LINUX), BUILT / ARM_LINUX / "transfers.s"
    source.write_text("\n".join(lines))
    run(assembler, "-shared", source, "-o", library := source.with_suffix(".so"))
    _, code = next(library_at(str(library)).functions(re.compile(rb"all\0")))
    decoded = map(arm64.access_of, memoryview(code).cast("I"))
    assert dict(zip(TRANSFERS, decoded, strict=True)) == TRANSFERS


def test_our_structures_agree_with_apples_headers(tmp_path):
    claims = [f"PROC_PIDTASKINFO == {macos._TASK_INFO}", f"RUSAGE_INFO_V0 == {macos._USAGE_V0}"]
    for ours in (macos.TaskInfo, macos.Usage, macos.Timebase):
        claims.append(f"sizeof({ours.__doc__}) == {ctypes.sizeof(ours)}")
        for name in (name for name, _ in ours._fields_ if not name.startswith("_")):
            claims.append(f"offsetof({ours.__doc__}, {name}) == {getattr(ours, name).offset}")
    lines = [f"#include <{header}.h>" for header in ("stddef", "libproc", "mach/mach_time")]
    lines += [f'_Static_assert({claim}, "");' for claim in claims]
    (source := tmp_path / "claims.c").write_text("\n".join(lines))
    run(compiler(MACOS), "-c", source, "-o", tmp_path / "claims.o")
