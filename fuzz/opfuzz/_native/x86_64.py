"""Decodes x86-64 code, with iced-x86."""


def block_starts(address: int, code: bytes) -> set[int]:
    from iced_x86 import Decoder, FlowControl

    conditional, jump = FlowControl.CONDITIONAL_BRANCH, FlowControl.UNCONDITIONAL_BRANCH
    instructions, found = set(), {address}
    for instruction in Decoder(64, code, ip=address):
        instructions.add(instruction.ip)
        flow = instruction.flow_control
        if flow == conditional:
            found.add(instruction.next_ip)
        if flow in (conditional, jump):
            found.add(instruction.near_branch_target)
    # A breakpoint anywhere but at the start of an instruction would change the code.
    return found & instructions


def branch_targets(address: int, code: bytes) -> set[int]:
    """Lists the addresses that the code calls or jumps to."""
    from iced_x86 import Decoder

    return {instruction.near_branch_target for instruction in Decoder(64, code, ip=address)}


def slot_of_stub(address: int, code: bytes) -> int | None:
    """Returns where the pointer is that a linker's stub jumps through."""
    from iced_x86 import Decoder

    jumps = (one for one in Decoder(64, code, ip=address) if one.is_ip_rel_memory_operand)
    return next((jump.ip_rel_memory_address for jump in jumps), None)


def access_of(code: bytes) -> tuple[int | None, bool]:
    """Returns how many bytes an instruction accesses, and whether they have to be aligned."""
    try:
        from iced_x86 import Decoder, EncodingKind, MemorySizeExt
    except ImportError:
        return None, False
    instruction = Decoder(64, code).decode()
    width, text = MemorySizeExt.size(instruction.memory_size), str(instruction)
    if instruction.encoding == EncodingKind.LEGACY:
        strict = not text.startswith(("movup", "movdqu", "lddqu"))
    else:
        strict = text.startswith(("vmovap", "vmovdqa", "vmovnt"))
    return width or None, width >= 16 and strict
