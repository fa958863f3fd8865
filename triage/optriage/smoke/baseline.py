"""The baseline: a text file of the failures that a smoke accepts. docs/formats.md has its form."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from optriage.base.atomic_files import write_whole
from optriage.base.errors import InputError
from optriage.base.text import printable, shorten
from optriage.base.user_files import read_text
from optriage.case.codec import case_from_json, to_json
from optriage.case.complexity import complexity
from optriage.case.model import Case
from optriage.checks import CHECKS
from optriage.confirm.recheck import CrashSummary, cases_to_recheck, death_in
from optriage.evidence.outcome import Detectors, Outcome
from optriage.finding.cause import Change
from optriage.finding.model import KINDS, Finding, Kind
from optriage.finding.visibility import AGAINST, Needs
from optriage.oracle.judging import needs_of
from optriage.oracle.signature import baseline_signatures, check_in
from optriage.store.reader import Reader
from optriage.store.records import Bucket

BASELINE_VERSION = 2
_HEADER = re.compile(r"opfuzz baseline (\d{1,9})")
_INTRODUCTION = "# Failures that `opfuzz smoke` accepts. Delete an entry to have it fail again."
_FIELDS = ("title", "signature", "cause", "death", "reference", "detectors", "case")
_CONFLICT = re.compile(r"([<=>|])\1{6}")

_T = TypeVar("_T")


class Entry(NamedTuple):
    id: str
    kind: Kind
    device: str
    title: str
    signatures: tuple[str, ...]
    death: CrashSummary | None
    reference: str  # the user's function that its result differs from
    detectors: Detectors
    cases: tuple[Case, ...]
    comments: tuple[str, ...] = ()
    line: int = 0  # in the file that it was read from
    cause: Change | None = None  # it then accepts no other missing check of the same function

    @property
    def operator(self) -> str:
        return self.cases[-1].operator

    @property
    def needs(self) -> Needs:
        """What it takes to check it. A memory fault on the host is taken to need guard pages."""
        sanitizer = bool(self.death and self.death.sanitizer)
        on_host = self.device == "cpu" or self.death is not None
        checks = {check_in(one) for one in self.signatures}
        return Needs(
            checks=tuple(name for name in CHECKS if name in checks or None in checks)
            + (AGAINST,) * (AGAINST in checks),
            guards=self.kind == "memory"
            and on_host
            and self.detectors.guard != "off"
            and not sanitizer,
            sanitizer=sanitizer,
            heap_meter=self.kind == "leak",
            kernels=self.death is None,
            values=self.kind == "wrong-result" or bool(self.reference),
            checker=self.detectors.checker,
            reference=self.reference,
        )

    def needs_for(self, outcome: Outcome) -> Needs:
        """Adds to `needs` a cryptic error's message from a rerun. An entry does not store it."""
        if self.kind != "cryptic-error" or outcome.ending != "raised":
            return self.needs
        again = Finding(self.kind, self.cases, self.device, self.detectors, outcome, self.kind)
        return self.needs._replace(message=outcome.message) if self.accepts(again) else self.needs

    def accepts(self, finding: Finding) -> bool:
        return not baseline_signatures(finding).isdisjoint(self.signatures)


class Baseline(NamedTuple):
    entries: tuple[Entry, ...] = ()
    comments: tuple[str, ...] = (_INTRODUCTION,)  # those that belong to no entry


def entry_for(store: Reader, bucket: Bucket) -> Entry:
    """Makes an entry with the operator's own call: another torch may reroute a public one."""
    finding = min(
        cases_to_recheck(store, bucket.id),
        key=lambda s: (
            bool(s.finding.case.via),
            s.step != "minimized",
            complexity(s.finding.cases),
        ),
    ).finding
    lead = store.lead(bucket.id)
    cause = store.cause(lead.id) if lead.finding.lacks_a_check else None
    return Entry(
        id=bucket.id,
        kind=finding.kind,
        device=finding.device_type,
        title=printable(bucket.title),
        signatures=tuple(sorted(store.signatures(bucket.id))),
        death=death_in(finding),
        reference=needs_of(finding).reference,
        detectors=finding.detectors,
        cases=finding.cases,
        cause=cause.blame(lead.finding.argument) if cause else None,
    )


def _compact(thing: object) -> str:
    return json.dumps(msgspec.to_builtins(thing), separators=(",", ":"))


def _ascii(json_text: str) -> str:
    return json_text if json_text.isascii() else _compact(json.loads(json_text))


def _entry_lines(entry: Entry) -> list[str]:
    fields = [("title", entry.title), *(("signature", _compact(s)) for s in entry.signatures)]
    if entry.cause:
        fields.append(("cause", _compact(entry.cause)))
    if entry.death:
        fields.append(("death", _compact(entry.death)))
    if entry.reference:
        fields.append(("reference", _compact(entry.reference)))
    if entry.detectors != Detectors():
        fields.append(("detectors", _compact(entry.detectors)))
    fields += [("case", _ascii(to_json(case))) for case in entry.cases]
    heading = f"bucket {entry.id} {entry.kind} {entry.device} {entry.operator}"
    return [*entry.comments, heading, *(f"  {name} {value}" for name, value in fields)]


def baseline_text(baseline: Baseline) -> str:
    entries = sorted(baseline.entries, key=lambda e: (e.operator, e.device, e.signatures, e.id))
    version = BASELINE_VERSION if any(entry.cause for entry in entries) else 1
    head = [f"opfuzz baseline {version}", *baseline.comments]
    return "\n\n".join(map("\n".join, [head, *map(_entry_lines, entries)])) + "\n"


def write_baseline(path: Path, baseline: Baseline) -> None:
    write_whole(path, baseline_text(baseline).encode())


class _Block:
    """An entry as it is being read."""

    def __init__(self, line: int, heading: str, comments: list[str]) -> None:
        self.line, self.words, self.comments = line, heading.split(), comments
        self.fields: dict[str, list[str]] = defaultdict(list)

    def _decoded(self, name: str, kind: type[_T]) -> list[_T]:
        try:
            return [msgspec.json.decode(text, type=kind) for text in self.fields[name]]
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"this entry's {name} is damaged: {error}") from None

    def entry(self) -> Entry:
        if len(self.words) != 4 or not re.fullmatch("[0-9a-f]+", self.words[0]):
            raise InputError("an entry starts with `bucket ID KIND DEVICE OPERATOR`")
        id_, kind, device, _ = self.words
        if kind not in KINDS:
            raise InputError(f"{kind!r} is not a kind; there are {', '.join(KINDS)}")
        for name in (name for name in ("signature", "case") if not self.fields[name]):
            raise InputError(f"this entry has no {name}")
        return Entry(
            id=id_,
            kind=kind,
            device=device,
            title=" ".join(self.fields["title"]),
            signatures=tuple(self._decoded("signature", str)),
            death=next(iter(self._decoded("death", CrashSummary)), None),
            reference="".join(self._decoded("reference", str)[:1]),
            detectors=next(iter(self._decoded("detectors", Detectors)), Detectors()),
            cases=tuple(map(case_from_json, self.fields["case"])),
            comments=tuple(self.comments),
            line=self.line,
            cause=next(iter(self._decoded("cause", Change)), None),
        )


class _Reader:
    def __init__(self) -> None:
        self.line = 0  # that an error is about
        self._blocks: list[_Block] = []
        self._loose: list[str] = []
        self._comments: list[str] = []  # since the last line of another sort
        self._started = self._in_entry = False

    def read(self, lines: Iterable[str]) -> Baseline:
        for self.line, text in enumerate([*lines, ""], 1):
            self._take(text.strip())
        entries = []
        for block in self._blocks:
            self.line = block.line
            entries.append(block.entry())
        return Baseline(tuple(entries), tuple(self._loose)) if self._started else Baseline()

    def _take(self, text: str) -> None:
        name, value = [*text.split(None, 1), "", ""][:2]
        if text.startswith("#"):
            self._comments.append(text)
        elif not text:
            (self._blocks[-1].comments if self._in_entry else self._loose).extend(self._comments)
            self._comments, self._in_entry = [], False
        elif _CONFLICT.match(text):
            raise InputError("a merge conflict is unresolved; keeping both sides is safe")
        elif not self._started or _HEADER.fullmatch(text):  # both sides of a merge may have one
            self._take_header(text)
        elif name == "bucket":
            self._blocks.append(_Block(self.line, value, self._comments))
            self._comments, self._in_entry = [], True
        elif name in _FIELDS and self._blocks:
            self._blocks[-1].fields[name].append(value)
            self._blocks[-1].comments += self._comments
            self._comments = []
        else:
            raise InputError(f"{shorten(text, 40)!r} is no part of an entry")

    def _take_header(self, text: str) -> None:
        if not (header := _HEADER.fullmatch(text)):
            raise InputError("this is not an opfuzz baseline")
        if int(header[1]) > BASELINE_VERSION:
            raise InputError(f"this baseline is from a newer opfuzz (format {header[1]}); upgrade")
        self._started = True


def read_baseline(path: Path) -> Baseline:
    """Reads a baseline. A missing file accepts nothing."""
    text = read_text("the baseline", path, if_missing=baseline_text(Baseline()))
    return baseline_from_text(text, str(path))


def baseline_from_text(text: str, name: str) -> Baseline:
    reader = _Reader()
    try:
        return reader.read(text.split("\n"))
    except InputError as error:
        raise InputError(f"{name}:{reader.line}: {error}") from None
