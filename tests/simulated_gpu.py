"""Drives the simulated GPU in this process, through CUDA's own functions."""

import ctypes
import os
import struct
import tempfile
from ctypes import byref, c_size_t, c_void_p

from opfuzz._native import cudasim

HEADER = ".version 8.8\n.target sm_90\n.address_size 64\n"
# Every kernel gets these registers, its thread's index in %t, and its parameters in %a to %d.
_KERNEL = """{header}{before}
.visible .entry kernel({parameters}) {directives} {{
  .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<32>, %t; .reg .b64 %x<8>, %a, %b, %c, %d;
  .reg .f32 %f<16>; .reg .f64 %g<8>;
  mov.u32 %t, %tid.x;
  {loads}
  {body}
}}
"""


class Buffer:
    def __init__(self, gpu, data):
        self._gpu, self.size, pointer = gpu, len(data), c_void_p()
        assert gpu.api.cudaMalloc(byref(pointer), c_size_t(len(data))) == 0
        self.address = pointer.value or 0
        assert gpu.api.cudaMemcpy(pointer, data, c_size_t(len(data))) == 0

    @property
    def _as_parameter_(self):
        return c_void_p(self.address)

    def read(self, code):
        data = ctypes.create_string_buffer(self.size)
        assert self._gpu.api.cudaMemcpy(data, self, c_size_t(self.size)) == 0
        return [value for (value,) in struct.iter_unpack(code, data.raw)]


class Gpu:
    def __init__(self):
        self.api = cudasim.with_signatures(ctypes.PyDLL(str(cudasim.library_path())))
        self.status = self.api.cudasim_status().contents
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self.api.cudasim_print_to(self._output.fileno())
        self.renew()

    def renew(self, budget=10_000_000):
        self.api.cudasim_begin_call(budget, 0xBE)
        self._output.truncate(0)

    @property
    def printed(self):
        return os.pread(self._output.fileno(), 1 << 16, 0).decode()

    def buffer(self, code, values):
        values = list(values)
        return Buffer(self, struct.pack(f"{len(values)}{code}", *values))

    def launch(self, image, name, arguments, grid=(1, 1, 1), block=(32, 1, 1), shared=0):
        """Returns the driver's status."""
        module, kernel = c_void_p(), c_void_p()
        assert self.api.cuModuleLoadData(byref(module), image) == 0
        if error := self.api.cuModuleGetFunction(byref(kernel), module, name.encode()):
            return error
        values = [ctypes.c_int64(getattr(one, "address", one)) for one in arguments]
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        return self.api.cuLaunchKernel(kernel, *grid, *block, shared, None, pointers, None)

    def run(self, body, *arguments, threads=32, blocks=1, before="", directives="", **options):
        names = "abcd"[: len(arguments)]
        text = _KERNEL.format(
            header=HEADER,
            before=before,
            parameters=", ".join(f".param .u64 {name}" for name in names),
            directives=directives,
            loads=" ".join(f"ld.param.u64 %{name}, [{name}];" for name in names),
            body=body,
        )
        sizes = {"grid": (blocks, 1, 1), "block": (threads, 1, 1)} | options
        return self.launch(text.encode(), "kernel", arguments, **sizes)

    def each_thread(self, body, threads=32, **options):
        """What each thread leaves in %r0."""
        result = self.buffer("I", [0xDEAD] * threads)
        ending = "mad.wide.u32 %x7, %t, 4, %a; st.global.u32 [%x7], %r0;"
        assert self.run(body + ending, result, threads=threads, **options) == 0, self.printed
        return result.read("I")

    def apply(self, opcode, codes, rows):
        """One thread for each row of inputs. `codes` are struct's, the result's first."""
        columns = [
            self.buffer(code, column)
            for code, column in zip(codes, [[0] * len(rows), *zip(*rows, strict=True)], strict=True)
        ]
        lines, registers = [], []
        for number, code in enumerate(codes):
            size = struct.calcsize(code)
            register = f"%{'x' if size == 8 else 'r'}{number}"
            lines.append(f"mad.wide.u32 %{'abcd'[number]}, %t, {size}, %{'abcd'[number]};")
            lines.append(f"ld.global.u{8 * size} {register}, [%{'abcd'[number]}];")
            registers.append(register)
        if opcode.startswith(("setp", "testp")):
            lines.append(f"{opcode} %p0, {', '.join(registers[1:])}; selp.b32 %r0, 1, 0, %p0;")
        else:
            lines.append(f"{opcode} {', '.join(registers)};")
        lines.append(f"st.global.u{8 * struct.calcsize(codes[0])} [%a], {registers[0]};")
        assert self.run("\n".join(lines), *columns, threads=len(rows)) == 0, self.printed
        return columns[0].read(codes[0])
