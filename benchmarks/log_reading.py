"""Times the log reader on text that makes patterns backtrack, at two sizes.

python benchmarks/log_reading.py
"""

import time

from opfuzz._workflows.ingest.cases import cases_in
from optriage.base.errors import InputError
from optriage.logs.failures import read_failures

UNITS = (
    "1", " ", "a", "a.", "A", "^[]", "\x1b]", "\x1b[", "^[[1", ":1: ", ":1:", ")): ", "a-",
    "a_1", ">", "`", "\t", "[", "(", "{", "<", "#1 ", "0x1 ", "a::", "a/", "] ", "=", "thread: [",
    '{"args":', "Invalid a load ", "12:34:56 ", "a.c:1: ", '"id":', "frame #1: a",
)  # fmt: skip
# What makes the reader look at a line, and what puts it inside a report.
STARTS = ("error ", "RuntimeError: ", "LLVM ERROR: ", "Fatal Python error: Aborted\n#1 ", "")
LINE_CHARACTERS, LOG_BYTES = 2960, 900_000


def seconds_for(text: str) -> float:
    started = time.process_time()
    read_failures(text)
    try:
        cases_in(f'"operator" "args" {text}', anywhere=True)
    except InputError as error:
        print(error)
    return time.process_time() - started


def log_of(start: str, unit: str, size: int) -> str:
    if not start:  # one endless line
        return unit * (size // len(unit))
    return f"{start}{unit * (LINE_CHARACTERS // len(unit))}\n" * (size // LINE_CHARACTERS)


def main() -> None:
    quick = {(s, u): seconds_for(log_of(s, u, LOG_BYTES // 50)) for s in STARTS for u in UNITS}
    for start, unit in sorted(quick, key=lambda key: -quick[key])[:6]:
        half, whole = (seconds_for(log_of(start, unit, n)) for n in (LOG_BYTES // 2, LOG_BYTES))
        print(f"{start!r} + {unit!r} * n: {half:.2f} s for 450 KB, {whole:.2f} s for 900 KB")


if __name__ == "__main__":
    main()
