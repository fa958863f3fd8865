"""Holds that a device's kernel neither writes to the memory around its arguments, nor uses it."""

from typing import ClassVar

from optriage.case.model import Tensor
from optriage.case.schema import Operator
from optriage.case.source import CallWriter, run_function
from optriage.checks.base.check import Evidence, Failing
from optriage.checks.base.flaw_check import FlawCheck, FlawRule, flaw_in, flawed_bytes, may_be_unset
from optriage.finding.model import Finding, Kind

# On each side of a tensor. A multiple of any alignment that a kernel may count on.
MARGIN_BYTES = 512
# As a float the first is ordinary, and the second is NaN.
POISONS = (0x3F, 0xFF)

# The worker runs this very text. The block moves as bytes: a copy of bools would lose the poison.
HELPER = f'''\
def in_margins(t, device, poison, blocks):
    """Moves t to the device, between margins that are filled with the poison."""
    item = t.element_size()
    size, margin = t.untyped_storage().nbytes() // item, {MARGIN_BYTES} // item
    block = torch.full([2 * {MARGIN_BYTES} + size * item], poison, dtype=torch.uint8)
    block.view(t.dtype)[margin : margin + size] = t.as_strided([size], [1], 0)
    blocks.append(block.to(device))
    return blocks[-1].view(t.dtype).as_strided(t.shape, t.stride(), margin + t.storage_offset())

def is_intact(block, poison):
    block = block.cpu()
    return bool((torch.cat([block[:{MARGIN_BYTES}], block[-{MARGIN_BYTES}:]]) == poison).all())
'''


class Margins(FlawCheck):
    kind = "memory"
    rules: ClassVar = {
        "stray-read": FlawRule(
            "stray read",
            "{result} depends on the memory around the arguments.",
            "the result depends on the memory around the arguments",
            detail="read",
        ),
        "stray-write": FlawRule(
            "stray write",
            "Writes outside the storage of {argument}.",
            "the call wrote outside an argument",
            detail="write",
        ),
    }

    def judge(self, evidence: Evidence) -> Kind | None:
        flaw = evidence.outcome.flaw
        if flaw is None or (flaw.rule == "stray-read" and may_be_unset(evidence.case, flaw)):
            return None
        return self.kind

    def script(self, finding: Finding, operator: Operator, call: list[str]) -> Failing:
        def placed(source: str, tensor: Tensor) -> str:
            return f"in_margins({source}, {finding.torch_device!r}, poison, blocks)"

        flaw, (first, second) = flaw_in(finding), POISONS
        call = CallWriter(finding.case, operator, "cpu", finish=placed).statements("result = ")
        returned, holds = flawed_bytes(flaw), f"run({first}) == run({second})"
        if flaw.rule == "stray-write":
            returned = "all(is_intact(block, poison) for block in blocks)"
            holds = f"run({first}) and run({second})"
        run = run_function("poison", ["blocks = []", *call], returned)
        return Failing([*HELPER.split("\n"), *run, self.asserting(holds, finding)])
