"""Reads the native stack in a log, however its tool prints frames."""

import json
import re
from collections.abc import Iterator, Sequence

from optriage.base.log import trace
from optriage.evidence.cpp_names import leading_name, simplify
from optriage.evidence.outcome import Frame

_MOST_FRAMES = 64
_ADDRESS = r"0x[0-9a-fA-F]+"
_SOURCE = r"(?P<source>\S+?\.\w+):\d+(?::\d+)?"
# Each has a `function`, and may have its `number`, `library` and `source`.
_FRAMES = [
    re.compile(pattern)
    for pattern in (
        # c10::Error
        rf"Exception raised from (?P<function>.+?) at {_SOURCE}",
        rf"frame #(?P<number>\d+): (?P<function>.+?)(?: \+ \w+)? "
        rf"\({_ADDRESS} in (?P<library>[^)]+)\)",
        # lldb
        rf"(?:\* )?frame #(?P<number>\d+): (?:{_ADDRESS} )?(?P<library>[^`]+)`(?P<function>.+?)"
        rf"(?: \+ \d+| at {_SOURCE}.*)?$",
        # gdb, whose arguments have names
        rf"#(?P<number>\d+) +(?:{_ADDRESS} in )?(?P<function>.+?) \((?:[\w.]+[=@].*?)?\)"
        rf"(?: at {_SOURCE}| from (?P<library>\S+))?$",
        # AddressSanitizer
        rf"#(?P<number>\d+) +{_ADDRESS} +(?:in (?P<function>.+?))?"
        rf"(?: ?\((?P<library>[^()]+)\+{_ADDRESS}\).*| {_SOURCE})?$",
        # opfuzz replay
        r"#(?P<number>\d+) +(?P<function>\S+) \((?P<library>\S+)\)$",
        # macOS
        rf"(?P<number>\d+)\s+(?P<library>\S+)\s+{_ADDRESS} (?P<function>.+?)(?: \+ \d+.*)?$",
        # faulthandler, from Python 3.14
        rf'Binary file "(?P<library>[^"]+)", at (?P<function>[^\s+]*)\+{_ADDRESS}',
    )
]
_UNNAMED = re.compile(rf"\?\?|<unknown|<signal|___lldb_unnamed|{_ADDRESS}|operator$")
# A source file stands in for the library that it was built into.
_LIBRARY_OF_SOURCE = (
    (r"/include/c\+\+/|/usr/include/|/bits/|sysdeps/|glibc|nptl/|sanitizer|compiler-rt", "libc"),
    (r"(?:^|/)(?:Objects|Python|Modules)/\w+\.c$|^\./\w+/[\w.-]+\.c$|^[a-z_]+\.c$", "libc"),
    (r"(?:^|/)c10/", "libc10"),
    (r"(?:^|/)(?:ATen|caffe2|torch/csrc|pytorch[^/]*/third_party)/", "libtorch"),
)
_PYTHON_FRAME = re.compile(r'File "(?P<file>[^"]+)", line (?P<line>\d+) in (?P<function>\S+)')


def _frame(symbol: str, library: str, source: str) -> Frame:
    symbol = re.sub(
        r"<lambda\([^()]*\)>|\$_\d+|'lambda\d*'", "{lambda}", symbol.replace("<unnamed>::", "")
    )
    owners: tuple[str, ...]
    if symbol.startswith(("_Z", "__Z")):
        function, owners = leading_name(symbol), ()
    else:
        function, owners = (symbol, ()) if symbol[1:2] == "[" else simplify(symbol)  # Objective-C
    source = source.replace("\\", "/")
    if _UNNAMED.match(symbol) or _UNNAMED.match(function):
        function = ""
    elif function and "::" not in function and "ATen/native/" in source:
        function = f"at::native::{function}"  # debug information leaves namespaces out
    if not library:
        guesses = (name for pattern, name in _LIBRARY_OF_SOURCE if re.search(pattern, source))
        in_torch = function.startswith(("at::", "torch::", "c10::"))
        library = next(guesses, "libtorch" if in_torch else source)
    return Frame(function, re.split(r"[/\\]", library)[-1].strip(), lambda_owners=owners)


def _unwrapped(lines: Sequence[str]) -> Iterator[str]:
    """Joins the lines over which gdb breaks a long frame."""
    whole = ""
    for line in map(str.strip, lines):
        if whole.startswith("#") and re.match(r"(?:at|from) \S+$|\w+[=@]", line):
            whole += (" " if not whole.endswith("(") else "") + line
        else:
            yield whole
            whole = line
    yield whole


def native_frames(lines: Sequence[str]) -> tuple[Frame, ...]:
    """Reads the first stack. Later ones say where a block was allocated, or are other threads."""
    frames: list[Frame] = []
    last = -1
    for line in _unwrapped(lines):
        if found := next(filter(None, (pattern.match(line) for pattern in _FRAMES)), None):
            parts = {name: text or "" for name, text in found.groupdict().items()}
            if number := parts.get("number"):
                # A debugger prints the first frame when it stops, and again with the stack.
                if int(number) < last or len(frames) == _MOST_FRAMES:
                    break
                last = int(number)
            frames.append(
                _frame(parts["function"], parts.get("library", ""), parts.get("source", ""))
            )
    return tuple(frames)


def python_frames(lines: Sequence[str]) -> tuple[Frame, ...]:
    """Reads what faulthandler shows of the failing thread, less torch's plumbing."""
    current = next((n for n, line in enumerate(lines) if "Current thread" in line), 0)
    for found in filter(None, map(_PYTHON_FRAME.search, lines[current:])):
        file = re.split(r"[/\\]", found["file"])[-1]
        if file not in ("_ops.py", "module.py", "_jit_internal.py"):
            # In a library a function's name outlasts its lines; a script is often one function.
            place = found["line"] if found["function"] == "<module>" else found["function"]
            return (Frame(f"{file}:{place}", "script"),)
    return ()


def report_frames(text: str) -> tuple[Frame, ...]:
    """Reads the crashed thread from the JSON of a macOS .ips file, which may be cut short."""
    images = re.findall(r'"name" ?: ?"([^"]+)"', text.partition('"usedImages"')[2])
    threads = re.split(
        r'(?=\{[^{}]*"id" ?:)', text.partition('"threads"')[2].partition('"usedImages"')[0]
    )
    crashed = next((thread for thread in threads if re.search(r'"triggered" ?: ?true', thread)), "")
    frames = []
    for entry in re.findall(r'\{[^{}]*"imageIndex"[^{}]*\}', crashed)[:_MOST_FRAMES]:
        try:
            fields = json.loads(entry)
            library = "".join(images[int(fields["imageIndex"]) :][:1])
            frames.append(_frame(str(fields.get("symbol", "??")), library, ""))
        except (ValueError, TypeError, OverflowError) as error:
            trace(error)
            break
    return tuple(frames)
