"""--verbose and --log, which every command takes."""

import functools
import logging
import shlex
import sys
from pathlib import Path
from typing import Any

import click

from optriage.base.errors import InputError
from optriage.base.log import log
from optriage.base.text import printable_lines

_SAMPLE_BYTES = 4096


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Indents further lines, so that an operator's text cannot pass for a record."""
        return printable_lines(super().format(record)).replace("\n", "\n    ")


def _add(handler: logging.Handler, level: int) -> None:
    logging.raiseExceptions = False  # a log that cannot be written must not end a campaign
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(min(level, log.level or level))


@functools.cache
def be_verbose() -> None:
    _add(logging.StreamHandler(), logging.DEBUG)


def is_verbose() -> bool:
    return log.level == logging.DEBUG


def _log_to(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            if b"\0" in file.read(_SAMPLE_BYTES):
                raise InputError(f"--log would add to {path}, which is no text file")
    _add(logging.FileHandler(path, encoding="utf-8"), logging.INFO)


def verbose_option() -> click.Option:
    return click.Option(
        ["--verbose", "-v"], is_flag=True, help="Say what workers and triage are doing."
    )


@functools.cache
def with_log_options(command: click.Command) -> click.Command:
    inner = command.callback
    assert inner

    def logged(verbose: bool, log_path: Path | None, **values: Any) -> Any:
        if verbose:
            be_verbose()
        if log_path:
            _log_to(log_path)
        log.info("opfuzz %s", shlex.join(sys.argv[1:]))
        return inner(**values)

    file = click.Path(path_type=Path, dir_okay=False)
    command.callback = logged
    command.params += [
        verbose_option(),
        click.Option(["--log", "log_path"], type=file, help="Add a log to this file."),
    ]
    return command
