"""Puts together the messages that a library's code raises, with an example for each value."""

import functools
import re
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from wheel_reading.calls import OUTLINED, Call, callers_of, calls_in
from wheel_reading.images import Image

_RAISES = re.compile(
    r"_ZN3c106detail\d+torch(?:Check|InternalAssert)Fail|_ZN3c10\d+(\w*?Error)C[12]ENS_14Source"
    r"|_ZNSt\d+(?:runtime_error|invalid_argument|logic_error|out_of_range)C[12]E(?!RKS_)"
)
_JOINS = re.compile(r"_ZN3c106detail(?:12_str_wrapper|17torchCheckMsgImpl)I")
_WRITES_TEXT = re.compile(r"__put_character_sequence|__ostream_insert|^_ZStlsI.*ES5_PKc")
_WRITES_VALUE = re.compile(
    r"^_ZN(?:So|St3__113basic_ostreamI.*?)(?:ls|9_M_insert)|^_ZN(3c10|2at)ls"
)
_STARTS_AFRESH = re.compile(r"basic_ostringstream.*C[12]|ios_baseC[12]|ios_base4init")
_SOURCE_FILE = re.compile(r"\S+\.(?:c|cc|cpp|cu|cuh|h|hpp|mm)")
UNKNOWN_TEXT = "<text>"
# Two examples take turns, so that a message does not expect what it got.
_EXAMPLES = (
    (r"^char const&|^char$", '"'),
    (r"ScalarType|TypeMeta", "Half|Long"),
    (r"ArrayRef|vector|Vector", "[2, 3]|[4, 5]"),
    (r"Layout", "Sparse"),
    (r"MemoryFormat", "ChannelsLast"),
    (r"Device", "cpu"),
    (r"Arg\b", "argument #1 'input'"),
    (
        r"^(?:unsigned |signed )?(?:long|int|short|char|double|float|bool)\b(?!.*\*)|Sym|Scalar",
        "11|13",
    ),
    (r"CompileTimeEmptyString", ""),
)


class Message(NamedTuple):
    text: str  # empty where it could not be read
    exception: str
    file: str
    function: str  # mangled


@functools.cache
def _template_arguments(mangled: str) -> list[str]:
    name = subprocess.run(["c++filt", "-n", mangled], capture_output=True, text=True).stdout
    types, depth = [""], 0
    for character in name.partition("<")[2]:
        depth += (character in "<(") - (character in ">)")
        if depth < 0:
            break
        if character == "," and not depth:
            types.append("")
        else:
            types[-1] += character
    return [one.strip() for one in types]


def _example(type_: str, before: str) -> str:
    found = (texts for pattern, texts in _EXAMPLES if re.search(pattern, type_))
    return min(next(found, UNKNOWN_TEXT).split("|"), key=before.count)


def _joined(image: Image, call: Call) -> str:
    """Does what c10::str does. Its template arguments say which arguments are texts."""
    # Those before them are the result's address on x86-64, and TORCH_CHECK's default message.
    first = (not image.is_arm) + ("torchCheckMsgImpl" in call.callee)
    joined = ""
    for type_, value in zip(_template_arguments(call.callee), call.arguments[first:], strict=False):
        if type_.startswith(("char [", "char const*")):
            text = image.string_at(value if "[" in type_ else call.stack.get(value))
            joined += UNKNOWN_TEXT if text is None else text
        else:
            joined += _example(type_, joined)
    return joined


def _message(image: Image, call: Call, built: str, seen: list[str], function: str) -> Message:
    """Reads a call that raises. `seen` are the strings that were loaded on the way there."""
    texts = [image.string_at(value) for value in call.arguments[:5]]
    file = next((one for one in reversed(seen) if _SOURCE_FILE.fullmatch(one)), "")
    if "torchInternalAssertFail" in call.callee:
        said = "" if "CompileTimeEmptyString" in call.callee else texts[4] or built
        return Message(
            texts[3] + said if texts[3] else "", "RuntimeError", texts[1] or "", function
        )
    literal = next((one for one in reversed(seen) if " " in one), "")
    if "torchCheckFail" in call.callee:
        # A literal may have been a format, or one piece of a sum of strings.
        text = texts[3] or built or (literal.replace("{}", UNKNOWN_TEXT) if "{}" in literal else "")
        return Message(text, "RuntimeError", texts[1] or file, function)
    named = _RAISES.match(call.callee)
    exception = named[1] if named and named[1] not in (None, "Error") else "RuntimeError"
    return Message(built or literal.replace("{}", UNKNOWN_TEXT), exception, file, function)


def _messages_in(image: Image, function: range) -> Iterator[Message]:
    built = ""
    seen: list[str] = []
    for call in calls_in(image, function):
        seen = [*seen, *filter(None, map(image.string_at, call.constants))][-6:]
        if _RAISES.match(call.callee):
            yield _message(image, call, built, seen, image.names[function.start])
            built, seen = "", []
            call.stack.clear()  # the code that follows is reached from elsewhere
        elif _JOINS.match(call.callee):
            built = _joined(image, call)
        elif _STARTS_AFRESH.search(call.callee) or "Warning" in call.callee:
            built = ""
        elif _WRITES_TEXT.search(call.callee):
            built += image.string_at(call.arguments[1]) or UNKNOWN_TEXT
        elif _WRITES_VALUE.search(call.callee):
            built += _example(call.callee if "c10" in call.callee else "long", built)


def messages_of(image: Image) -> Iterator[Message]:
    """Yields one for each place that raises."""
    leads_there = {
        address
        for address, name in image.names.items()
        if _RAISES.match(name) or name.startswith(OUTLINED)
    }
    for function in callers_of(image, leads_there):
        if function.start not in leads_there:
            yield from _messages_in(image, function)
