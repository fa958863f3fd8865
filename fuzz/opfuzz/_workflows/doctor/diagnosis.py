"""What came of trying one part."""

from typing import NamedTuple


class Diagnosis(NamedTuple):
    name: str
    ok: bool
    detail: str
    failed: bool = (
        False  # it should work on this machine. Any other that is not ok is only missing.
    )

    @property
    def row(self) -> tuple[str, str, str]:
        return "ok" if self.ok else "FAILED" if self.failed else "missing", self.name, self.detail


def failure(name: str, detail: str) -> Diagnosis:
    return Diagnosis(name, False, detail, failed=True)
