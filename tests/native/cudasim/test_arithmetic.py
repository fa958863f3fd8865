"""Each instruction gives what the PTX manual says."""

import math
import operator
import struct

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

NAN, INF = math.nan, math.inf
ABOVE_ONE = 1 + 2**-23


# The opcode, struct's codes for the result and the inputs, the inputs, and the result.
@pytest.mark.parametrize(
    ("opcode", "codes", "inputs", "expected"),
    [
        ("div.s32", "iii", (7, 0), -1),
        ("div.s32", "iii", (-(2**31), -1), -(2**31)),
        ("rem.s64", "qqq", (-(2**63), -1), 0),
        ("add.sat.s32", "iii", (2**31 - 1, 5), 2**31 - 1),
        ("abs.s16", "hh", (-7,), 7),
        ("mad.wide.s32", "qiiq", (-(2**31), 4, 1), 1 - 2**33),
        ("mul24.lo.s32", "iii", (0x1FFFFFF, 3), -3),
        ("sad.u32", "IIII", (3, 10, 100), 107),
        ("dp4a.s32.u32", "iIIi", (0xFF010203, 0x02030405, 1), 25),
        ("dp2a.hi.u32.u32", "IIII", (0x00020003, 0x05040000, 0), 22),
        ("shl.b32", "III", (1, 32), 0),
        ("shr.s32", "iiI", (-8, 100), -1),
        ("shr.u16", "HHI", (0x8000, 15), 1),
        ("shr.u64", "QQI", (2**63, 64), 0),
        ("shf.l.wrap.b32", "IIII", (0x80000000, 1, 33), 3),
        ("shf.r.clamp.b32", "IIII", (0, 5, 40), 5),
        ("popc.b64", "IQ", (2**64 - 1,), 64),
        ("clz.b32", "II", (0,), 32),
        ("brev.b32", "II", (3,), 0xC0000000),
        ("bfind.s32", "Ii", (-5,), 2),
        ("bfind.shiftamt.u32", "II", (0,), 2**32 - 1),
        ("bfe.s32", "iIII", (0xF0, 4, 4), -1),
        ("bfe.u32", "IIII", (0x80000000, 28, 8), 8),
        ("bfe.s32", "iIII", (0xFF, 0, 0), 0),
        ("prmt.b32", "IIII", (0x33221180, 0x77665544, 0x8740), 0xFF774480),
        ("cnot.b32", "II", (5,), 0),
        ("slct.u32.s32", "IIIi", (1, 2, -1), 2),
        ("fma.rn.f32", "ffff", (ABOVE_ONE, ABOVE_ONE, -(1 + 2**-22)), 2**-46),
        ("add.rz.f32", "fff", (1, 0.9 * 2**-23), 1),
        ("add.rp.f32", "fff", (1, 2**-40), ABOVE_ONE),
        ("fma.rm.f32", "ffff", (-1, 1, -(2**-40)), -ABOVE_ONE),
        ("add.sat.f32", "fff", (NAN, 1), 0),
        ("mul.ftz.f32", "fff", (2**-130, 2**20), 0),
        ("mul.f32", "fff", (2**-130, 2**20), 2**-110),
        ("min.f32", "fff", (NAN, 3), 3),
        ("max.NaN.f32", "fff", (NAN, 3), NAN),
        ("min.f64", "ddd", (0.0, -0.0), -0.0),
        ("max.f64", "ddd", (-0.0, 0.0), 0.0),
        ("copysign.f32", "fff", (-1, 3), -3),
        ("ex2.approx.f32", "ff", (3,), 8),
        ("lg2.approx.f32", "ff", (0.25,), -2),
        ("rsqrt.approx.f32", "ff", (0.25,), 2),
        ("rcp.approx.ftz.f64", "Qd", (3,), 0x3FD5555500000000),
        ("testp.subnormal.f32", "If", (2**-130,), 1),
        ("testp.finite.f64", "Id", (INF,), 0),
        ("cvt.rzi.s32.f32", "if", (3e10,), 2**31 - 1),
        ("cvt.rzi.s32.f32", "if", (NAN,), 0),
        ("cvt.rzi.s64.f32", "qf", (NAN,), -(2**63)),
        ("cvt.rzi.u32.f32", "If", (-3.5,), 0),
        ("cvt.rzi.u64.f64", "Qd", (2.0**63,), 2**63),
        ("cvt.rni.s32.f32", "if", (2.5,), 2),
        ("cvt.rmi.f32.f32", "ff", (-0.5,), -1),
        ("cvt.rz.f32.s32", "fi", (2**24 + 3,), 2**24 + 2),
        ("cvt.rn.f32.u64", "fQ", (2**64 - 1,), 2.0**64),
        ("cvt.s64.s8", "qI", (0x180,), -128),
        ("cvt.s8.s32", "qi", (200,), -56),
        ("cvt.u16.u64", "IQ", (0x123456,), 0x3456),
        ("cvt.sat.u8.s32", "Ii", (-4,), 0),
        ("cvt.rz.f16.f32", "ef", (1e6,), 65504),
        ("cvt.rn.f16.f32", "ef", (65520,), INF),
        ("cvt.rn.relu.f16x2.f32", "Iff", (1, -2), 0x3C000000),
        ("cvt.rna.tf32.f32", "ff", (1 + 2**-11,), 1 + 2**-10),
        ("cvt.rn.satfinite.e4m3x2.f32", "Hff", (1e4, -1), 0x7EB8),
        ("cvt.rn.f16x2.e4m3x2", "IH", (0x7EB8,), 0x5F00BC00),
        ("cvt.pack.sat.s8.s32.b32", "IiiI", (300, -300, 0xABCD), 0xABCD7F80),
        ("fma.rn.f16", "eeee", (1.5, 2, 0.25), 3.25),
        ("add.bf16x2", "III", (0x3F804000, 0x3F804000), 0x40004080),
        ("setp.lt.f16", "Iee", (-1, 1), 1),
        ("set.le.u32.f16x2", "III", (0x3C004000, 0x40003C00), 0xFFFF0000),
        ("set.gt.f32.s32", "fii", (2, 1), 1),
    ],
)
def test_an_instruction_at_its_edges(gpu, opcode, codes, inputs, expected):
    (result,) = gpu.apply(opcode, codes, [inputs])
    assert repr(result) == repr(type(result)(expected))


def _towards_zero(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


INTEGER_RULES = {
    "add": lambda a, b, bits: a + b,
    "sub": lambda a, b, bits: a - b,
    "mul.lo": lambda a, b, bits: a * b,
    "mul.hi": lambda a, b, bits: a * b >> bits,
    "min": lambda a, b, bits: min(a, b),
    "max": lambda a, b, bits: max(a, b),
    "div": lambda a, b, bits: _towards_zero(a, b) if b else -1,
    "rem": lambda a, b, bits: a - b * _towards_zero(a, b) if b else -1,
}
TESTS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


@pytest.mark.parametrize("code", "hHiIqQ")
@settings(max_examples=10)
@given(st.data())
def test_integers_agree_with_python(gpu, code, data):
    bits, signed = 8 * struct.calcsize(code), code.islower()
    numbers = st.integers(-(2 ** (bits - 1)) * signed, 2 ** (bits - signed) - 1)
    rows = data.draw(st.lists(st.tuples(numbers, numbers), min_size=1, max_size=40))
    kind = f"{'s' if signed else 'u'}{bits}"
    for name, rule in INTEGER_RULES.items():
        results = gpu.apply(f"{name}.{kind}", code.upper() + code * 2, rows)
        assert results == [rule(a, b, bits) % 2**bits for a, b in rows], name
    for name, test in TESTS.items():
        assert gpu.apply(f"setp.{name}.{kind}", "I" + code * 2, rows) == [test(*r) for r in rows]


@pytest.mark.parametrize(("code", "kind"), [("e", "f16"), ("f", "f32"), ("d", "f64")])
def test_comparisons_know_nan(gpu, code, kind):
    rows = [(a, b) for a in (NAN, -1, 0, 2) for b in (NAN, -1, -0.0, 2)]
    unordered = [math.isnan(a + b) for a, b in rows]
    assert gpu.apply(f"setp.nan.{kind}", "I" + code * 2, rows) == unordered
    for name, test in TESTS.items():
        for ending, answer in (("", False), ("u", True)):
            expected = [answer if odd else test(*r) for r, odd in zip(rows, unordered, strict=True)]
            assert gpu.apply(f"setp.{name}{ending}.{kind}", "I" + code * 2, rows) == expected


@pytest.mark.parametrize(("kind", "dtype"), [("f16", torch.float16), ("bf16", torch.bfloat16)])
@settings(max_examples=30)
@given(
    st.lists(
        st.floats(width=32, allow_nan=False) | st.floats(-1, 1, width=32), min_size=1, max_size=64
    )
)
def test_narrow_floats_round_as_torch_does(gpu, kind, dtype, values):
    narrowed = torch.tensor(values).to(dtype)
    bits = gpu.apply(f"cvt.rn.{kind}.f32", "hf", [(value,) for value in values])
    assert bits == narrowed.view(torch.int16).tolist()
    assert gpu.apply(f"cvt.f32.{kind}", "fh", [(b,) for b in bits]) == narrowed.float().tolist()


@pytest.mark.parametrize(
    ("quick", "general"),
    [
        ("cvt.rn.f16.f32 %h0, %r1; cvt.u32.u16 %r2, %h0;", "cvt.rn.f16x2.f32 %r3, %r4, %r1;"),
        ("cvt.rn.bf16.f32 %h0, %r1; cvt.u32.u16 %r2, %h0;", "cvt.rn.bf16x2.f32 %r3, %r4, %r1;"),
        ("cvt.f32.f16 %r2, %r0;", "cvt.f64.f16 %g0, %r0; cvt.rn.f32.f64 %r3, %g0;"),
        ("cvt.rzi.s32.f32 %r2, %r1;", "cvt.rzi.sat.s32.f32 %r3, %r1;"),
    ],
)
def test_quick_conversions_agree_with_the_general_one(gpu, quick, general):
    """On all 20 leading bits of a float, with ties and their neighbours, and so on every half."""
    counts = gpu.buffer("I", [0, 0])
    body = f"""mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, 1024, %t; cvt.u32.u64 %r5, %b;
        mad.lo.u32 %r1, %r0, 4096, %r5; mov.u32 %r4, 0; {quick} {general}
        setp.ne.u32 %p0, %r2, %r3; @%p0 red.global.add.u32 [%a], 1;
        setp.eq.u32 %p1, %t, 0; @%p1 red.global.add.u32 [%a+4], 1;"""
    for beside in (-1, 0, 1):
        assert gpu.run(body, counts, beside, threads=1024, blocks=1024) == 0
    assert counts.read("I") == [0, 3 * 1024]


def test_a_carry_goes_from_one_instruction_to_the_next(gpu):
    body = """add.cc.u32 %r1, 0xffffffff, %t; addc.cc.u32 %r2, 0xffffffff, 0; addc.u32 %r3, 0, 0;
              sub.cc.u32 %r1, 1, %t; subc.u32 %r4, 10, 0; mad.lo.u32 %r0, %r3, 100, %r4;"""
    assert gpu.each_thread(body, threads=3) == [10, 110, 109]


def test_values_are_packed_and_unpacked_lowest_first(gpu):
    body = """mov.b64 %x0, {0x11112222, %t}; mov.b64 {%h0, %h1, %h2, _}, %x0;
              mov.b32 %r1, {%h2, %h0}; lop3.b32 %r0, %r1, 0xff00ffff, 0x100, 0xea;"""
    assert gpu.each_thread(body, threads=2) == [0x22000100, 0x22000101]


def test_both_floats_of_a_pair_are_computed(gpu):
    def pair(low, high):
        return struct.unpack("Q", struct.pack("2f", low, high))[0]

    rows = [(pair(2, 3), pair(5, -7), pair(1, 0.5))]
    assert gpu.apply("fma.rn.f32x2", "QQQQ", rows) == [pair(11, -20.5)]
    assert gpu.apply("sub.f32x2", "QQQ", [rows[0][:2]]) == [pair(-3, 10)]


def test_16_bit_inputs_are_widened_for_a_float_result(gpu):
    assert gpu.apply("add.rn.f32.f16", "fef", [(1.5, 2**-20)]) == [1.5 + 2**-20]
    assert gpu.apply("fma.rn.f32.f16", "feef", [(1024, 1024, 1)]) == [2**20 + 1]
    three = 0x4040  # in bfloat16
    assert gpu.apply("sub.f32.bf16", "fHf", [(three, 0.25)]) == [2.75]
    assert gpu.apply("sub.sat.f32.bf16", "fHf", [(three, 0.25)]) == [1]
