"""Reads which kernels, lines and branches the simulated GPU has run, and words that."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from optriage.base.text import count, printable
from optriage.evidence.device_reports import kernel_name

FOLDER_VARIABLE = "OPFUZZ_CUDASIM_TRACE"
_MOST_NAMES, _MOST_RANGES = 12, 40


class _File:
    def __init__(self) -> None:
        self.lines: Counter[int] = Counter()
        self.kernels: dict[str, int] = {}  # with their first lines
        # By line, kernel and place in that line: the warps that took it, and that did not.
        self.branches: defaultdict[tuple[int, str, int], list[int]] = defaultdict(lambda: [0, 0])

    @property
    def one_way_lines(self) -> list[int]:
        """Lists the lines that ran, and in which no copy of a branch has gone both ways."""
        both = {line for (line, _, _), ways in self.branches.items() if all(ways)}
        return sorted({line for (line, _, _), ways in self.branches.items() if any(ways)} - both)


def _ranges(numbers: Iterable[int]) -> str:
    runs = groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
    spans = [[number for _, number in run] for _, run in runs]
    texts = [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]
    return ", ".join(texts[:_MOST_RANGES] + ["..."] * (len(texts) > _MOST_RANGES))


def _by_name(launches: Counter[str]) -> Counter[str]:
    """Joins the instances of each template."""
    joined: Counter[str] = Counter()
    for signature, number in launches.items():
        joined[kernel_name(signature)] += number
    return joined


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


class KernelTrace:
    """What all the processes that have written to a folder have run."""

    def __init__(self, folder: Path) -> None:
        self.events, self.why_void = 0, ""
        self._launches: Counter[str] = Counter()
        self._skipped: Counter[str] = Counter()
        self._files: defaultdict[str, _File] = defaultdict(_File)
        for file in sorted(folder.iterdir()):
            self._read(file.read_text(errors="replace"))

    def _read(self, text: str) -> None:
        kernel, places = "", Counter[tuple[str, str, int]]()
        for row in (row.split("\t", 4) for row in text.split("\n") if row.count("\t") >= 4):
            sort, (number, first, second), name = row[0], map(int, row[1:4]), row[4]
            if sort == "events":
                self.events, self.why_void = self.events | number, self.why_void or name
            elif sort == "skipped":
                self._skipped[name] += first
            elif sort == "kernel":
                self._launches[kernel := name] += first
            elif sort == "start":
                self._files[name].kernels[kernel] = number
            elif sort == "line":
                self._files[name].lines[number] += first
            elif sort == "branch":
                places[name, kernel, number] += 1
                ways = self._files[name].branches[number, kernel, places[name, kernel, number]]
                ways[:] = ways[0] + first, ways[1] + second

    def summary(self) -> list[str]:
        return [printable(line) for line in self._summary()]

    def _summary(self) -> Iterator[str]:
        launches = _by_name(self._launches)
        ran = sorted(+launches, key=lambda name: (name.startswith("at::"), name))
        listed = _listed([f"{name} ({launches[name]})" for name in ran])
        yield f"Kernels that ran, with their launches: {listed}" if ran else "No kernel ran."
        if idle := sorted(name for name in launches if not launches[name]):
            yield f"Never launched: {_listed(idle)}"
        if self._skipped:
            yield f"Skipped: {_listed(sorted(_by_name(self._skipped)))}"
        for path, file in sorted(self._files.items()):
            missed = sorted(line for line, runs in file.lines.items() if not runs)
            yield f"{path}: {len(file.lines) - len(missed)} of {count(len(file.lines), 'line')} ran"
            if missed:
                yield f"  never reached: {_ranges(missed)}"
            if file.one_way_lines:
                yield f"  branches that went only one way: {_ranges(file.one_way_lines)}"

    def lcov(self) -> str:
        return "".join(
            f"{line}\n" for item in sorted(self._files.items()) for line in self._record(*item)
        )

    def _record(self, path: str, file: _File) -> Iterator[str]:
        yield from ("TN:", f"SF:{printable(path)}")
        starts = {kernel_name(kernel): line for kernel, line in file.kernels.items()}
        launches = _by_name(self._launches)
        yield from (f"FN:{line},{name}" for name, line in starts.items())
        yield from (f"FNDA:{launches[name]},{name}" for name in starts)
        yield from (f"FNF:{len(starts)}", f"FNH:{sum(launches[name] > 0 for name in starts)}")
        for line, alike in groupby(sorted(file.branches), lambda key: key[0]):
            for block, ways in enumerate(file.branches[key] for key in alike):
                yield from (
                    f"BRDA:{line},{block},{n},{ways[n] if any(ways) else '-'}" for n in (0, 1)
                )
        taken = sum(runs > 0 for ways in file.branches.values() for runs in ways)
        yield from (f"BRF:{2 * len(file.branches)}", f"BRH:{taken}")
        yield from (f"DA:{line},{runs}" for line, runs in sorted(file.lines.items()))
        yield from (f"LF:{len(file.lines)}", f"LH:{len(+file.lines)}", "end_of_record")
