"""opfuzz's log, and the way to drop an exception so that it leaves a trace there."""

import logging
from types import TracebackType

log = logging.getLogger("opfuzz")
log.addHandler(logging.NullHandler())

_met: set[object] = set()


def trace(error: BaseException) -> None:
    """Logs an exception that is handled in silence: a repeat is only a detail."""
    frame = error.__traceback__
    place = f"{frame.tb_frame.f_code.co_qualname}:{frame.tb_lineno}" if frame else "?"
    level = logging.DEBUG if (place, type(error)) in _met else logging.INFO
    _met.add((place, type(error)))
    log.log(level, "Suppressed in %s: %s: %.200s", place, type(error).__name__, error)


class suppressed:
    """As contextlib.suppress, with a trace."""

    def __init__(self, *kinds: type[BaseException]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> bool:
        if not isinstance(error, self._kinds):
            return False
        trace(error)
        return True
