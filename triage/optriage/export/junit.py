"""A smoke as JUnit XML."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from optriage.base.text import printable, printable_lines
from optriage.smoke.result import SEED_ADVICE, SmokeResult


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    """Adds an element, with the control characters that XML cannot hold spelled out."""
    element = SubElement(parent, tag, {key: printable(v) for key, v in attributes.items()})
    element.text = printable_lines(text) or None
    return element


def junit_text(result: SmokeResult) -> str:
    root = Element("testsuites")
    suite = _add(root, "testsuite", name="opfuzz smoke", time=f"{result.seconds:.3f}")

    def case(name: str, group: str = result.device or "smoke") -> Element:
        return _add(suite, "testcase", classname=f"opfuzz.{group}", name=name)

    failing = result.with_standing("new")
    for bucket in failing:
        failed = case(f"{bucket.operator} [{bucket.id}]")
        _add(failed, "failure", bucket.text, message=bucket.title, type=bucket.kind)
        own = (o.summary for o in result.overloads if o.name in bucket.operators)
        _add(failed, "system-out", "\n".join(own))
    blamed = {name for bucket in failing for name in bucket.operators}
    for overload in (o for o in result.overloads if o.name not in blamed):
        passed = case(overload.name)
        if reason := overload.why_untested:
            advice = SEED_ADVICE if overload.calls else ""
            _add(passed, "skipped", advice, message=f"Untested: {reason}.")
        _add(passed, "system-out", overload.summary)
    for known in result.unchecked:
        _add(case(f"{known.operator} [{known.id}]", "database"), "skipped", message=known.sentence)
    for entry in result.in_state("stale", "unchecked"):
        _add(case(f"{entry.operator} [{entry.id}]", "baseline"), "skipped", message=entry.sentence)
    if result.error:
        _add(case("smoke"), "error", result.error, message=result.error)
    counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    suite.attrib |= {name: str(len(list(suite.iter(tag)))) for name, tag in counted.items()}
    _add(suite, "system-out", "\n".join([result.totals, *result.remarks]))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
