"""Branches, calls, and what the threads of a warp and of a block do together."""

import ctypes

import pytest
import torch

from opfuzz._native.runtime import SAW_NEW_BLOCKS

ALL = 2**32 - 1


def test_threads_know_their_place(gpu):
    body = """mov.u32 %r1, %tid.y; mov.u32 %r2, %tid.z; mov.u32 %r3, %ctaid.y; mov.u32 %r4, %laneid;
        mad.lo.u32 %r5, %r3, 3, %r2; mad.lo.u32 %r5, %r5, 3, %r1; mad.lo.u32 %r5, %r5, 5, %t;
        mad.wide.u32 %a, %r5, 4, %a; st.global.u32 [%a], %r4;"""
    lanes = gpu.buffer("I", [99] * 90)
    assert gpu.run(body, lanes, block=(5, 3, 3), grid=(1, 2, 1)) == 0
    assert lanes.read("I") == [thread % 32 for thread in range(45)] * 2


def test_lanes_meet_again_after_a_branch_that_is_written_out_of_order(gpu):
    body = """mov.u32 %r1, 0;
        LOOP: setp.lt.u32 %p0, %t, %r1; @%p0 bra COLD;
        JOIN: activemask.b32 %r0; add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 9; @%p1 bra LOOP;
        bra DONE;
        COLD: add.u32 %r2, %r2, 1; bra JOIN;
        DONE:"""
    assert gpu.each_thread(body) == [ALL] * 32


def test_lanes_leave_a_loop_each_in_its_own_turn(gpu):
    body = """mov.u32 %r0, 0; mov.u32 %r1, 0;
        LOOP: setp.ge.u32 %p0, %r1, %t; @%p0 bra DONE; add.u32 %r1, %r1, 1;
        and.b32 %r2, %r1, 1; setp.eq.u32 %p1, %r2, 0; @%p1 bra LOOP;
        add.u32 %r0, %r0, %r1; bra LOOP;
        DONE:"""
    assert gpu.each_thread(body, threads=40) == [sum(range(1, t + 1, 2)) for t in range(40)]


def test_what_all_threads_share_is_computed_anew_in_each_launch(gpu):
    body = """mov.u32 %r1, %ntid.x; setp.gt.u32 %p0, %r1, 40; selp.u32 %r2, 100, 200, %p0;
              add.u32 %r3, %r2, %r1; @%p0 bra done; mul.lo.u32 %r4, %r3, 2; add.u32 %r0, %r4, %t;
              bra end; done: add.u32 %r0, %r3, %t; end:"""
    assert gpu.each_thread(body, threads=64) == [164 + t for t in range(64)]
    assert gpu.each_thread(body, threads=33) == [466 + t for t in range(33)]


@pytest.mark.parametrize(
    ("body", "second_warp"),
    [
        # The first warp comes to the addition without having set its input.
        ("@%p0 bra past; mov.u32 %r1, %ntid.x; past: add.u32 %r0, %r1, 1;", 65),
        ("mov.u32 %r1, 1; @%p0 bra past; mov.u32 %r1, 2; past: add.u32 %r0, %r1, 1;", 3),
        ("mov.u32 %r1, 0; again: add.u32 %r0, %r1, 1; mov.u32 %r1, %r0;"
         "setp.lt.u32 %p1, %r0, 5; @%p1 bra again;", 5),
        ("@!%p0 mov.u32 %r1, 7; add.u32 %r0, %r1, 1;", 8),
        ("cvt.rz.f32.s32 %f0, 16777219; cvt.rzi.s32.f32 %r0, %f0;", 2**24 + 2),
    ],
)  # fmt: skip
def test_a_value_is_not_taken_for_uniform_by_mistake(gpu, body, second_warp):
    values = gpu.each_thread("setp.lt.u32 %p0, %t, 32;" + body, threads=64)
    assert values[32:] == [second_warp] * 32


def test_calls_are_inlined_with_their_own_names_and_labels(gpu):
    before = """.func (.param .b32 out) triangle(.param .b32 n) {
        .reg .b32 %r<3>; .reg .pred %p; ld.param.u32 %r0, [n]; st.param.b32 [out], 0;
        setp.eq.u32 %p, %r0, 0; @%p ret;
        { .param .b32 less; .param .b32 rest; sub.u32 %r1, %r0, 1; st.param.b32 [less], %r1;
          call (rest), triangle, (less); ld.param.b32 %r2, [rest]; }
        add.u32 %r2, %r2, %r0; st.param.b32 [out], %r2; }"""
    body = """mov.u32 %r2, 7; { .param .b32 x; .param .b32 y; st.param.b32 [x], %t;
        call.uni (y), triangle, (x); ld.param.b32 %r0, [y]; }
        { .reg .b32 %t; mov.u32 %t, 10; bra SKIP; mov.u32 %t, 0; SKIP: mul.lo.u32 %r0, %r0, %t; }
        { bra SKIP; trap; SKIP: add.u32 %r0, %r0, %r2; }"""
    assert gpu.each_thread(body, threads=2, before=before) == [7, 17]
    assert gpu.run(body, threads=3, before=before) != 0
    assert "recursion" in gpu.status.why_void


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("shfl.sync.down.b32 %r0, %t, 3, 31, -1", lambda t: t + 3 if t < 29 else t),
        ("shfl.sync.up.b32 %r0, %t, 1, 0x1800, -1", lambda t: t - 1 if t % 8 else t),
        ("shfl.sync.bfly.b32 %r0, %t, 5, 31, -1", lambda t: t ^ 5),
        ("shfl.sync.idx.b32 %r0, %t, 2, 0x101f, -1", lambda t: t // 16 * 16 + 2),
        ("shfl.sync.down.b32 %r1|%p1, %t, 30, 31, -1; selp.b32 %r0, 1, 0, %p1", lambda t: t < 2),
        ("vote.sync.ballot.b32 %r0, !%p0, -1", lambda t: ALL - 7),
        ("vote.sync.any.pred %p1, %p0, -1; selp.b32 %r0, 1, 0, %p1", lambda t: 1),
        ("vote.sync.all.pred %p1, %p0, -1; selp.b32 %r0, 1, 0, %p1", lambda t: 0),
        ("redux.sync.add.u32 %r0, %t, -1", lambda t: 496),
        ("shr.u32 %r1, %t, 3; match.any.sync.b32 %r0, %r1, -1", lambda t: 255 << t // 8 * 8),
        ("elect.sync %r1|%p1, -1; selp.b32 %r0, 1, 0, %p1", lambda t: t == 0),
        ("mov.u32 %r0, %lanemask_gt", lambda t: ALL - (2 ** (t + 1) - 1)),
    ],
)
def test_a_warp_exchanges_values(gpu, instruction, expected):
    body = f"setp.lt.u32 %p0, %t, 3; {instruction};"
    assert gpu.each_thread(body) == [expected(thread) for thread in range(32)]


def test_a_barrier_waits_for_all_that_have_not_left(gpu):
    body = """.shared .align 4 .b8 slots[400]; setp.ge.u32 %p0, %t, 100; @%p0 exit;
        mov.u32 %r1, slots; mad.lo.u32 %r2, %t, 4, %r1; st.shared.u32 [%r2], %t; bar.sync 0;
        mad.lo.s32 %r2, %t, -4, %r1; ld.shared.u32 %r3, [%r2+396];
        setp.lt.u32 %p1, %t, 40; bar.red.popc.u32 %r4, 0, %p1; mad.lo.u32 %r0, %r4, 1000, %r3;"""
    assert gpu.each_thread(body, threads=160) == [40099 - t for t in range(100)] + [0xDEAD] * 60


def test_a_producer_arrives_without_waiting(gpu):
    body = """.shared .b32 slot; setp.lt.u32 %p0, %t, 32; mov.u32 %r0, 0; @%p0 bra WAIT;
        st.shared.u32 [slot], 5; bar.arrive 1, 64; bra DONE;
        WAIT: bar.sync 1, 64; ld.shared.u32 %r0, [slot]; DONE:"""
    assert gpu.each_thread(body, threads=64) == [5] * 32 + [0] * 32


def test_a_thread_that_spins_lets_the_others_run(gpu):
    body = """SPIN: atom.global.cas.b32 %r1, [%a], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra SPIN;
        ld.global.u32 %r2, [%a+4]; add.u32 %r2, %r2, 1; st.global.u32 [%a+4], %r2;
        atom.global.exch.b32 %r1, [%a], 0;"""
    lock = gpu.buffer("I", [0, 0])
    assert gpu.run(body, lock, threads=70) == 0
    assert lock.read("I") == [0, 70]


@pytest.mark.parametrize(
    ("instruction", "code", "start", "end"),
    [
        ("red.global.add.f32 [%a], 0f3F000000", "f", 1, 33),
        ("atom.global.add.f64 %g0, [%a], 0d3FF0000000000000", "d", 1, 65),
        ("mov.b16 %h0, 0x3c00; atom.add.noftz.f16 %h1, [%a], %h0", "e", 1, 65),
        ("atom.add.noftz.bf16x2 %r1, [%a], 0x3f800000", "I", 0, 0x42800000),
        ("neg.s32 %r1, %t; atom.global.min.s32 %r2, [%a], %r1", "i", 5, -31),
        ("atom.global.inc.u32 %r1, [%a], 9", "I", 0, 4),
        ("atom.global.add.u64 %x0, [%a], 0x80000000", "Q", 0, 2**37),
    ],
)
def test_every_thread_of_every_block_has_its_atomic_turn(gpu, instruction, code, start, end):
    total = gpu.buffer(code, [start])
    assert gpu.run(f"{instruction};", total, blocks=2) == 0
    assert total.read(code) == [end]


def test_tensor_cores_multiply_tiles_from_shared_memory(gpu):
    source = torch.Generator().manual_seed(0)
    a, b = (torch.randint(-4, 5, size, generator=source).half() for size in ((16, 16), (16, 8)))
    body = """.shared .align 16 .b8 tiles[768]; mov.u32 %r1, tiles;
        mad.lo.u32 %r2, %t, 16, %r1; mad.wide.u32 %x0, %t, 16, %a;
        cp.async.cg.shared.global [%r2], [%x0], 16; setp.lt.u32 %p0, %t, 16;
        @%p0 cp.async.cg.shared.global [%r2+512], [%x0+512], 16; cp.async.wait_all; bar.sync 0;
        and.b32 %r3, %t, 15; and.b32 %r4, %t, 16; mad.lo.u32 %r5, %r3, 32, %r4;
        add.u32 %r5, %r5, %r1;
        ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r10, %r11, %r12, %r13}, [%r5];
        mad.lo.u32 %r5, %r3, 16, %r1;
        ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%r14, %r15}, [%r5+512];
        mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%f0, %f1, %f2, %f3},
            {%r10, %r11, %r12, %r13}, {%r14, %r15}, {%f4, %f4, %f4, %f4};
        mad.wide.u32 %b, %t, 8, %b;
        st.global.v2.f32 [%b], {%f0, %f1}; st.global.v2.f32 [%b+256], {%f2, %f3};"""
    given, result = gpu.buffer("e", [*a.flatten(), *b.flatten()]), gpu.buffer("f", [0] * 128)
    assert gpu.run("mov.f32 %f4, 1.0;" + body, given, result) == 0, gpu.printed
    assert result.read("f") == (a.float() @ b.float() + 1).flatten().tolist()


def test_module_variables_have_their_initial_values(gpu):
    before = """.const .align 4 .u32 table[3] = {10, 20};
        .global .align 8 .u64 second = generic(table)+4;
        .extern .shared .align 16 .b8 more[];"""
    body = """.local .align 4 .b8 own[8]; .shared .b8 first[3];
        ld.global.u64 %x0, [second]; mad.wide.u32 %x0, %t, 4, %x0; ld.u32 %r1, [%x0];
        mov.u64 %x1, own; cvta.local.u64 %x1, %x1; st.u32 [%x1+4], %r1; ld.local.u32 %r2, [own+4];
        ld.const.u32 %r3, [table]; st.shared.v4.u32 [more], {%r3, %r3, %r3, %r3};
        ld.shared.u32 %r3, [more+12]; add.u32 %r0, %r2, %r3;"""
    assert gpu.each_thread(body, threads=2, before=before, shared=16) == [30, 10]


def test_printf_takes_its_values_from_a_buffer(gpu, capfd):
    text = ", ".join(map(str, b"%d of %.1f%%\n\0"))
    body = """.local .align 8 .b8 values[16]; .param .b64 f; .param .b64 v; .param .b32 r;
        st.local.u32 [values], %t; st.local.f64 [values+8], 2.5;
        st.param.b64 [f], format; st.param.b64 [v], values; call (r), vprintf, (f, v);"""
    assert gpu.run(body, threads=2, before=f".global .b8 format[14] = {{{text}}};") == 0
    assert capfd.readouterr().out == "0 of 2.5%\n1 of 2.5%\n"


def test_only_a_block_that_is_new_counts_as_coverage(gpu):
    seen, news = ctypes.create_string_buffer(1 << 12), []
    gpu.api.cudasim_record_coverage(seen, len(seen))
    for given in (0, 0, 1, 1):
        gpu.renew()
        gpu.run("setp.eq.u64 %p0, %a, 0; @%p0 ret; add.u32 %r0, %t, 1;", given)
        news.append(bool(gpu.status.events & SAW_NEW_BLOCKS))
    gpu.api.cudasim_record_coverage(None, 0)
    assert news == [True, False, True, False]
