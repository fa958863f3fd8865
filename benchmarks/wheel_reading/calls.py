"""Finds a function's calls and their constant arguments, in arm64 or x86-64 code.

It goes through the instructions in their order in the file. That suits the code that raises an
error, which a compiler lays out in one straight piece, or with one jump to a call that is shared.
"""

import abc
import copy
import struct
from collections.abc import Container, Iterator
from itertools import islice
from typing import NamedTuple, TypeAlias

import iced_x86
import numpy as np
from iced_x86 import Mnemonic, OpKind, Register

from wheel_reading.images import Image

OUTLINED = "OUTLINED_FUNCTION"  # a few instructions that clang shares between functions
_STACK_ARGUMENTS = 40


class Slot(NamedTuple):
    """An address in the stack."""

    base: int  # a register
    offset: int


Value: TypeAlias = int | Slot | None


class Call(NamedTuple):
    callee: str
    arguments: list[Value]
    stack: dict[Value, Value]
    constants: list[int]  # the addresses that were loaded since the last call


def _plus(value: Value, offset: int) -> Value:
    if isinstance(value, Slot):
        return Slot(value.base, value.offset + offset)
    return None if value is None else value + offset


def _signed(value: int, bits: int) -> int:
    value &= (1 << bits) - 1
    return value - (value >> (bits - 1) << bits)


def callers_of(image: Image, callees: Container[int]) -> list[range]:
    """Lists the functions that call one of these addresses."""
    start, size = image.code.start, len(image.code)
    if image.is_arm:
        words = np.frombuffer(image.data, "<i4", size // 4, start)
        at = np.flatnonzero(words >> 26 & 0x1F == 0x05)  # b and bl
        places, distances = start + 4 * at, words[at] << 6 >> 4
    else:
        code = np.frombuffer(image.data, "u1", size, start)
        at = np.flatnonzero(code[:-4] == 0xE8)
        operands = np.stack([code[at + byte] for byte in range(1, 5)], axis=1)
        places, distances = start + at, operands.view("<i4")[:, 0] + 5
    pairs = zip(places.tolist(), (places + distances).tolist(), strict=True)
    functions = {image.function_around(place) for place, target in pairs if target in callees}
    return sorted(functions, key=lambda function: function.start)


class _Machine(abc.ABC):
    is_fork = False
    clobbered: tuple[int, ...] = ()  # by a call, beside the registers of its arguments

    def __init__(self, image: Image) -> None:
        self.image = image
        self.registers: dict[int, Value] = {}
        self.stack: dict[Value, Value] = {}
        self.constants: list[int] = []

    @abc.abstractmethod
    def run(self, function: range) -> Iterator[Call]: ...

    def jump(self, target: int, function: range) -> Iterator[Call]:
        """Yields the call that a jump leads to, if a string has just been loaded for it."""
        if self.constants and target in function and not self.is_fork:
            fork = copy.copy(self)
            fork.registers, fork.stack, self.constants = {**self.registers}, {**self.stack}, []
            fork.is_fork = True
            yield from islice(fork.run(range(target, function.stop)), 1)

    def load_constant(self, register: int, value: Value) -> None:
        self.registers[register] = value
        if isinstance(value, int) and value in self.image.strings:
            self.constants.append(value)

    def store(self, address: Value, value: Value) -> None:
        if isinstance(address, Slot):
            self.stack[address] = value

    def call(self, target: int, passed_in: tuple[int, ...], top: Value) -> Call:
        arguments = [self.registers.pop(register, None) for register in passed_in]
        arguments += [self.stack.get(_plus(top, 8 * n)) for n in range(_STACK_ARGUMENTS)]
        for register in self.clobbered:
            self.registers.pop(register, None)
        constants, self.constants = self.constants, []
        return Call(self.image.names.get(target, ""), arguments, self.stack, constants)


class _Arm(_Machine):
    clobbered = tuple(range(8, 18))

    def read(self, register: int) -> Value:
        return Slot(register, 0) if register in (29, 31) else self.registers.get(register)

    def run(self, function: range) -> Iterator[Call]:
        words = struct.iter_unpack("<I", self.image.data[function.start : function.stop])
        for address, (word,) in zip(function[::4], words, strict=True):
            if word >> 26 & 0x1F == 0x05:  # b, bl
                target = address + 4 * _signed(word, 26)
                if self.image.names.get(target, "").startswith(OUTLINED):
                    yield from self.run(self.image.function_around(target))
                elif target not in function:
                    yield self.call(target, tuple(range(8)), Slot(31, 0))
                else:
                    yield from self.jump(target, function)
            else:
                self._step(address, word)

    def _step(self, address: int, word: int) -> None:
        first, base, registers = word & 31, word >> 5 & 31, self.registers
        if word & 0x9F000000 == 0x90000000:  # adrp
            pages = _signed((word >> 5 & 0x7FFFF) << 2 | word >> 29 & 3, 21)
            registers[first] = (address & ~0xFFF) + (pages << 12)
        elif word >> 23 in (0x122, 0x1A2):  # add or sub, of a constant
            amount = (word >> 10 & 0xFFF) << 12 * (word >> 22 & 1)
            self.load_constant(first, _plus(self.read(base), -amount if word >> 30 & 1 else amount))
        elif word & 0xFFE0FFE0 == 0xAA0003E0:  # mov
            registers[first] = registers.get(word >> 16 & 31)
        elif word >> 22 == 0x3E4:  # str
            self.store(_plus(self.read(base), 8 * (word >> 10 & 0xFFF)), registers.get(first))
        elif word & 0xFFE00C00 == 0xF8000000:  # stur
            self.store(_plus(self.read(base), _signed(word >> 12, 9)), registers.get(first))
        elif word >> 22 == 0x2A4:  # stp
            place = _plus(self.read(base), 8 * _signed(word >> 15, 7))
            self.store(place, registers.get(first))
            self.store(_plus(place, 8), registers.get(word >> 10 & 31))
        elif word >> 26 & 7 == 4 or word >> 25 & 7 == 5 or word & 0x0E400000 == 0x08400000:
            registers.pop(first, None)  # other arithmetic, or a load


class _X86(_Machine):
    _PASSED_IN = (Register.RDI, Register.RSI, Register.RDX, Register.RCX, Register.R8, Register.R9)
    _ONLY_READ = (Mnemonic.CMP, Mnemonic.TEST, Mnemonic.POP)  # a pop is on the way out
    clobbered = (Register.RAX, Register.R10, Register.R11)
    _depth = 0  # how far the stack pointer has moved

    def _address(self, instruction: iced_x86.Instruction) -> Value:
        if instruction.is_ip_rel_memory_operand:
            return int(instruction.ip_rel_memory_address)
        base, offset = instruction.memory_base, _signed(instruction.memory_displacement, 32)
        if base == Register.RSP:
            return Slot(base, self._depth + offset)
        return _plus(self.registers.get(base), offset)

    def _operand(self, instruction: iced_x86.Instruction, number: int) -> Value:
        kind = instruction.op_kind(number)
        if kind == OpKind.MEMORY:
            return self.stack.get(self._address(instruction))
        if kind != OpKind.REGISTER:
            return None
        register = instruction.op_register(number)
        is_top = register == Register.RSP
        return Slot(register, self._depth) if is_top else self.registers.get(register)

    def run(self, function: range) -> Iterator[Call]:
        code = self.image.data[function.start : function.stop]
        self.registers.setdefault(Register.RBP, Slot(Register.RBP, 0))  # a cold part has a frame
        for instruction in iced_x86.Decoder(64, code, ip=function.start):
            does, register = instruction.mnemonic, instruction.op0_register
            if does == Mnemonic.CALL:
                top = Slot(Register.RSP, self._depth)
                yield self.call(instruction.near_branch_target, self._PASSED_IN, top)
            elif does == Mnemonic.JMP:
                yield from self.jump(instruction.near_branch_target, function)
            elif does == Mnemonic.LEA:
                self.load_constant(register, self._address(instruction))
            elif does == Mnemonic.PUSH:
                pushed = self._operand(instruction, 0)
                self._depth -= 8
                self.store(Slot(Register.RSP, self._depth), pushed)
            elif does == Mnemonic.MOV and instruction.op0_kind == OpKind.MEMORY:
                self.store(self._address(instruction), self._operand(instruction, 1))
            elif instruction.op0_kind == OpKind.REGISTER and does not in self._ONLY_READ:
                whole = iced_x86.RegisterExt.full_register(register)
                is_copy = does == Mnemonic.MOV
                self.registers[whole] = self._operand(instruction, 1) if is_copy else None


def calls_in(image: Image, function: range) -> Iterator[Call]:
    return (_Arm if image.is_arm else _X86)(image).run(function)
