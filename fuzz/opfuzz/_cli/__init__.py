"""The `opfuzz` command. A subcommand is imported only when it runs, so that all start at once."""

import errno
import importlib
import signal
import sqlite3
import sys

import click

from opfuzz._cli.log_options import be_verbose, verbose_option, with_log_options
from opfuzz._cli.settings_file import defaults_for
from opfuzz._cli.streams import forgive_streams
from optriage.base.errors import CannotFuzz, InputError
from optriage.base.log import log
from optriage.base.text import printable, shorten
from optriage.store.file import database_error

# In the order of the help, each with its module.
_COMMANDS = {
    "run": "run",
    "smoke": "smoke",
    "list": "listing",
    "show": "buckets",
    "repro": "buckets",
    "report": "report",
    "mark": "decisions",
    "join": "decisions",
    "split": "decisions",
    "rebucket": "decisions",
    "minimize": "minimize",
    "recheck": "recheck",
    "sweep": "sweep",
    "ingest": "ingest",
    "merge": "merge",
    "replay": "replay",
    "stats": "stats",
    "ops": "ops",
    "record": "seeds",
    "seeds": "seeds",
    "doctor": "doctor",
    "completion": "completion",
}
_INTERRUPTED = 130
# These come of a path that the user gave. Any other is the machine's trouble, or ours.
_BAD_PATH = {
    errno.ENOENT, errno.EACCES, errno.EPERM, errno.EISDIR, errno.ENOTDIR, errno.EEXIST,
    errno.ENAMETOOLONG, errno.ELOOP, errno.EROFS,
}  # fmt: skip


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{_COMMANDS[cmd_name]}")
        return with_log_options(getattr(module, f"{cmd_name}_command"))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not set(rest[:1]) & set(ctx.help_option_names):
            try:
                ctx.default_map = {name or "": defaults_for(command, ctx)}
            except InputError:
                if not ctx.resilient_parsing:  # as when a shell completes
                    raise
        return name, command, rest


@click.group(
    cls=_LazyGroup,
    params=[verbose_option()],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="opfuzz", prog_name="opfuzz")
def cli(verbose: bool) -> None:
    """Fuzz PyTorch's native operators, and turn what fails into minimal reproducers.

    \b
    opfuzz run --time 1m
    opfuzz list
    opfuzz repro ID > repro.py
    """
    if verbose:
        be_verbose()


def _fail(message: str, status: int) -> int:
    log.error("Exit %d: %s", status, message, exc_info=status != InputError.exit_status)
    click.echo(f"Error: {printable(message)}", err=True)
    return status


def _own_fault(error: BaseException) -> int:
    said = shorten(f"{type(error).__name__}: {error}", 200)
    return _fail(f"opfuzz itself failed ({said}); --verbose shows where", CannotFuzz.exit_status)


def run_command(arguments: list[str]) -> int:
    """Runs a command line, and returns its exit status."""
    try:
        status = cli.main(arguments, prog_name="opfuzz", standalone_mode=False)
        sys.stdout.flush()
        return status if isinstance(status, int) else 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return InputError.exit_status
    except click.ClickException as error:
        return _fail(" ".join(error.format_message().split()), InputError.exit_status)
    except (InputError, CannotFuzz) as error:
        return _fail(str(error), error.exit_status)
    except sqlite3.Error as error:
        refusal = database_error("cannot use the database", error)
        return _fail(str(refusal), refusal.exit_status)
    except (click.Abort, KeyboardInterrupt) as error:
        if isinstance(error.__cause__, EOFError):  # click takes any for the end of a prompt
            return _own_fault(error.__cause__)
        click.echo("Interrupted.", err=True)
        return _INTERRUPTED
    except OSError as error:
        said = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        return _fail(said, (InputError if error.errno in _BAD_PATH else CannotFuzz).exit_status)
    except UnicodeError as error:
        return _fail(str(error), InputError.exit_status)
    except Exception as error:  # Python's own status would be 1, which means a bug in an operator
        return _own_fault(error)


def main() -> None:
    forgive_streams()
    for number in (signal.SIGTERM, signal.SIGHUP):  # like Ctrl-C, so that scratch files go too
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    sys.exit(run_command(sys.argv[1:]))
