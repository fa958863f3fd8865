"""The last part of a reproducer whose fault crashes nothing, and so has to be asserted."""

import re
from collections.abc import Sequence

from optriage.base.text import indented
from optriage.case.model import Tensor, is_plainly_laid_out
from optriage.case.schema import Operator
from optriage.case.source import CallWriter, callee_source, function_source
from optriage.case.tree import Path
from optriage.evidence.error_messages import gist
from optriage.evidence.outcome import MARGIN_BYTES, MARGIN_POISONS, Difference, Flaw, Product
from optriage.finding.conflicting_errors import conflict_in
from optriage.finding.model import Finding
from optriage.script.leak_assertion import leak_statements

COMPLAINTS = {
    "uninitialized": "the result depends on what was in memory before",
    "outside-storage": "the result reaches outside its storage",
    "stray-read": "the result depends on the memory around the arguments",
    "stray-write": "the call wrote outside an argument",
    "changed-input": "the call changed an input",
}

_LEAVES = "torch.utils._pytree.tree_leaves(result)"
_MARGIN_HELPER = '''\
blocks = []

def in_margins(t, poison):
    """Moves t to the device, between margins that are filled with the poison."""
    size, margin = t.untyped_storage().nbytes() // t.element_size(), {bytes} // t.element_size()
    block = torch.full([2 * {bytes} + size * t.element_size()], poison, dtype=torch.uint8)
    block.view(t.dtype)[margin : margin + size] = t.as_strided([size], [1], 0)
    blocks.append(block.to({device!r}))
    return blocks[-1].view(t.dtype).as_strided(t.shape, t.stride(), margin + t.storage_offset())
'''


def checking_statements(finding: Finding, operator: Operator) -> list[str] | None:
    """None where the plain call shows the fault."""
    outcome = finding.outcome
    if finding.kind == "leak":
        return leak_statements(finding, operator)
    if outcome.phase == "use":
        call = CallWriter(finding.case, operator, finding.torch_device).statements("result = ")
        return [*call, "result.dequantize() if result.is_quantized else result.to_dense()"]
    if (
        outcome.report
        or outcome.poisoned
        or finding.kind not in ("memory", "wrong-result", "mismatch")
    ):
        return None
    if flaw := outcome.flaw:
        return _FLAW_CHECKS[flaw.what](finding, operator, flaw)
    if difference := outcome.difference:
        return _comparing(finding, operator, difference)
    return _comparing_errors(finding, operator) if finding.kind == "mismatch" else None


def _function(parameter: str, statements: Sequence[str], returned: str = "") -> list[str]:
    body = [*statements, *[f"return {returned}"] * bool(returned)]
    return [f"def run({parameter}):", *indented(body)]


def _variable(path: Path) -> str:
    return f"{path[0]}_{''.join(f'[{index}]' for index in path[1:])}"


def _picked(flaw: Flaw) -> str:
    return f"[t for t in {_LEAVES} if torch.is_tensor(t)][{flaw.result}]"


def _as_bytes(flaw: Flaw) -> str:
    picked = f"{_picked(flaw)}.cpu().flatten().clone().view(torch.uint8).tolist()"
    return picked if flaw.results else "repr(result)"


def _outside_storage(finding: Finding, operator: Operator, flaw: Flaw) -> list[str]:
    return [
        *CallWriter(finding.case, operator, finding.torch_device).statements("result = "),
        f"t = {_picked(flaw)}",
        "ends = [t.storage_offset() + sum(pick(0, (n - 1) * step) for n, step in"
        " zip(t.shape, t.stride())) for pick in (min, max)]",
        "assert 0 <= ends[0] and ends[1] < t.untyped_storage().nbytes() // t.element_size(), "
        f"{COMPLAINTS[flaw.what]!r}",
    ]


def _uninitialized(finding: Finding, operator: Operator, flaw: Flaw) -> list[str]:
    fill = "ctypes.CDLL(None).mallopt(-6, fill)  # M_PERTURB: glibc fills new memory from this"
    call = CallWriter(finding.case, operator, finding.torch_device).statements("result = ")
    return [
        *_function("fill", [fill, *call], _as_bytes(flaw)),
        f"assert run(255) == run(65), {COMPLAINTS[flaw.what]!r}",
    ]


def _changed_input(finding: Finding, operator: Operator, flaw: Flaw) -> list[str]:
    writer = CallWriter(finding.case, operator, finding.torch_device, named=flaw.argument[:1])
    tensor = _variable(flaw.argument)
    return [
        *writer.preparations(),
        f"before = repr({tensor}.tolist()), {tensor}.shape",
        *writer.call(),
        f"assert (repr({tensor}.tolist()), {tensor}.shape) == before, {COMPLAINTS[flaw.what]!r}",
    ]


def _margins(finding: Finding, operator: Operator, flaw: Flaw) -> list[str]:
    helper = _MARGIN_HELPER.format(bytes=MARGIN_BYTES, device=finding.torch_device).split("\n")
    writer = CallWriter(
        finding.case,
        operator,
        "cpu",
        finish=lambda source, tensor: f"in_margins({source}, poison)",
    )
    returned, (first, second) = _as_bytes(flaw), MARGIN_POISONS
    check = f"run({first}) == run({second})"
    statements = writer.statements("result = ")
    if flaw.what == "stray-write":
        sides = f"torch.cat([b[:{MARGIN_BYTES}].cpu(), b[-{MARGIN_BYTES}:].cpu()])"
        returned = f"all(({sides} == poison).all() for b in blocks)"
        statements = ["blocks.clear()", *writer.statements()]
        check = f"run({first}) and run({second})"
    return [
        *helper,
        *_function("poison", statements, returned),
        f"assert {check}, {COMPLAINTS[flaw.what]!r}",
    ]


_FLAW_CHECKS = {
    "outside-storage": _outside_storage,
    "uninitialized": _uninitialized,
    "changed-input": _changed_input,
    "stray-read": _margins,
    "stray-write": _margins,
}


def _product_source(product: Product) -> str:
    if product.of == "result":
        return f"{_LEAVES}[{product.path[0]}]" if product.path else "result"
    return _variable(product.path) + ".grad" * (product.of == "gradient")


def maybe_copied(source: str, tensor: Tensor) -> str:
    return source if is_plainly_laid_out(tensor) else f"prepare({source})"


def _comparing(finding: Finding, operator: Operator, difference: Difference) -> list[str]:
    case, product, reference = finding.case, difference.product, finding.outcome.reference
    named = () if product.of == "result" else product.path[:1]
    returned = f"len({_LEAVES})" if difference.what == "count" else _product_source(product)
    if reference and reference.against == "contiguous":
        writer = CallWriter(case, operator, "cpu", named=named, finish=maybe_copied)
        lines = _function("prepare", writer.statements("result = "), returned)
        lines.append("actual = run(lambda t: t)")
        lines.append("expected = run(lambda t: torch.empty(t.shape, dtype=t.dtype).copy_(t))")
    elif reference and reference.against == "function":
        writer = CallWriter(case, operator, None, named=named, callee="function")
        lines = _function("function, device", writer.statements("result = "), returned)
        lines.append(f"actual = run({callee_source(operator)}, {finding.torch_device!r})")
        lines.append(f"expected = run({function_source(reference.function)}, 'cpu')")
        if difference.what != "count" and not difference.made_dense:  # either may be a plain number
            lines.append("actual, expected = map(torch.as_tensor, (actual, expected))")
    else:
        writer = CallWriter(case, operator, None, named=named)
        lines = [*finding.profile.exact_math]
        lines += _function("device", writer.statements("result = "), returned)
        lines.append(f"actual, expected = run({finding.torch_device!r}), run('cpu')")
    if difference.what == "count":
        return [*lines, "assert actual == expected, (actual, expected)"]
    if difference.what in ("shape", "dtype"):
        both = f"actual.{difference.what}, expected.{difference.what}"
        return [*lines, f"assert {both.replace(',', ' ==')}, ({both})"]
    if method := difference.made_dense:
        padding = "0.0" * (method == "to_padded_tensor")
        lines.append(f"actual, expected = actual.{method}({padding}), expected.{method}({padding})")
    options = f"rtol=0, atol={difference.tolerance:.2g}, equal_nan=True, check_device=False"
    options += ", check_dtype=False" * bool(reference and reference.function)
    at = f"[{', '.join(map(str, difference.index))}]" * bool(difference.index)
    return [*lines, f"torch.testing.assert_close(actual{at}, expected{at}, {options})"]


def _comparing_errors(finding: Finding, operator: Operator) -> list[str]:
    device = finding.torch_device
    lines = _function("device", CallWriter(finding.case, operator, None).statements())
    on_device = [f"run({device!r})", *waiting_statements(finding)]
    if finding.mismatch == "rejects":
        return [*lines, "run('cpu')", *on_device]
    if finding.mismatch == "accepts":
        complaint = f"{device} accepts a call that the CPU rejects"
        caught = ["try:", "    run('cpu')", "except Exception as error:"]
        return [*lines, *on_device, *caught, f"    raise AssertionError({complaint!r}) from error"]
    found = conflict_in(finding)
    words = [*found.words.split(), str(found.stated)] if found else [gist(finding.outcome.message)]
    wrong = r"[^\w-]+".join(map(re.escape, words)) + r"\b"
    return [
        *lines,
        f"for device in ('cpu', {device!r}):",
        "    try:",
        "        run(device)",
        *(f"        {line}" for line in waiting_statements(finding)),
        "    except Exception as error:",
        "        print(device, error)",
        f"        assert not re.search({wrong!r}, str(error), re.I)",
    ]


def waiting_statements(finding: Finding) -> list[str]:
    """Without them, a script could end before the device has met the fault."""
    profile, late = finding.profile, finding.outcome.late
    # Only the check after another launch shows that one has failed.
    launch = [f"torch.ones(1, device={profile.torch_device!r})"] * bool(
        late and profile.error_prefix
    )
    return launch + [f"torch.{profile.torch_device}.synchronize()"] * (late or profile.asynchronous)
