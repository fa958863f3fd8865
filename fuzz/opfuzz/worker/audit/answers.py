"""How a rule ends when it has neither held nor been broken."""

from opfuzz.worker.execute.observer import Skip


class Rejected(Skip):
    """The operator has raised for a call that a rule made."""

    def __init__(self, error: BaseException) -> None:
        text = str(error).encode(errors="replace").decode()
        super().__init__(f"{type(error).__name__}: {text}"[:1000])


class Doubt(Exception):
    """The rule applies, but it cannot be told whether it holds."""


class Lack(Exception):
    """The operator has no backward, forward-mode rule or fake kernel to check: a gap."""
