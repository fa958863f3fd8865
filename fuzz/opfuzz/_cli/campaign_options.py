"""The options that run and smoke share."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
from click.core import ParameterSource
from msgspec.structs import replace

from opfuzz._aim.resolve import resolve_aim
from opfuzz._campaign.against_pool import AgainstPool
from opfuzz._campaign.pool import JobPool, LocalPool
from opfuzz._campaign.settings import Settings
from opfuzz._catalog.scope import Scope, find_scope
from opfuzz._cli.against import USUAL_CHECKS, against_options, check_against
from opfuzz._cli.options import (
    checker_option,
    db_option,
    devices_option,
    load_options,
    rules_option,
    triage_time_option,
)
from opfuzz._cli.output import say
from opfuzz._launch.plan import find_checker
from opfuzz._protocol.device_traits import DeviceTraits
from opfuzz._protocol.options import DEFAULT_MEMORY_BYTES, PARTS, usual_memory
from optriage.base.errors import InputError
from optriage.base.text import count, listed
from optriage.checks import CHECKS
from optriage.environment.loads import Loads
from optriage.store.campaign_lock import campaign_lock
from optriage.store.file import check_writable
from optriage.store.writer import Writer


class CampaignOptions(NamedTuple):
    harness: Path | None
    loads: Loads
    seed_paths: tuple[Path, ...]
    cluster: str | None
    db: Path
    settings: Settings  # with 0 jobs where the user has left that open

    @contextlib.contextmanager
    def started(
        self, settings: Settings, usual_jobs: Callable[[DeviceTraits], int]
    ) -> Iterator[tuple[Writer, Scope, Settings, JobPool]]:
        """Settles what to fuzz, and opens the database for this campaign alone."""
        jobs, devices = settings.jobs, len(settings.devices)
        if 0 < jobs < devices:
            raise InputError(f"--jobs {jobs} leaves some of the {devices} devices idle")
        check_writable(self.db)
        with campaign_lock(self.db), self._new_pool(settings) as pool:
            builds = [pool.describe(self.loads, name, self.harness) for name in settings.devices]
            with_shipped = "seeds" not in settings.without
            scope = find_scope(self.db, builds[0], settings.patterns, self.seed_paths, with_shipped)
            scope = pool.narrowed(scope)
            if settings.checker:
                find_checker(builds[0].traits, settings.checker)
            aim = resolve_aim(builds[0], settings.reaching, settings.changed)
            jobs = pool.size() or jobs or usual_jobs(builds[0].traits)
            is_repeatable = settings.is_smoke and jobs == 1 and settings.calls and not self.cluster
            settings = replace(
                settings,
                patterns=scope.patterns,
                jobs=jobs,
                repeatable=bool(is_repeatable),
                aim=aim,
            )
            _announce(scope, settings)
            for remark in pool.remarks:
                say(remark)
            with Writer.open(self.db, create=True) as store:
                yield store, scope, settings, pool

    def _new_pool(self, settings: Settings) -> JobPool:
        check_against(settings.against, settings.against_loads, self.cluster)
        if settings.against:
            return AgainstPool(settings.against, settings.against_loads, say)
        if self.cluster is None:
            return LocalPool(say)
        from opfuzz._cluster.pool import DaskPool

        return DaskPool(self.cluster, settings.jobs, settings.seconds, say)


def _announce(scope: Scope, settings: Settings) -> None:
    verb = "Surveying" if settings.aim else "Fuzzing"
    say(
        f"{verb} {count(len(scope.operators), 'overload')} of torch "
        f"{scope.catalog.build.environment.torch} on {', '.join(settings.devices)}, "
        f"with {count(settings.jobs, 'job')} and seed {settings.seed}"
    )
    if aim := settings.aim:
        say(f"Aiming at {listed([goal.name for goal in aim.goals])}")
        for remark in () if settings.is_smoke else aim.remarks:  # which has them in its result
            say(remark)
    if settings.checks_off:
        say(f"Checks: {', '.join(name for name in CHECKS if name not in settings.checks_off)}")
    for warning in scope.warnings:
        say(f"Warning: {warning}")


def _check_names(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> object:
    names = " ".join(texts).lower().replace("_", "-").replace(",", " ").split()
    unknown = [name for name in names if name not in CHECKS]
    if unknown or (texts and not names):
        raise click.BadParameter(
            f"{''.join(unknown[:1])!r} is not a check; there are {', '.join(CHECKS)}"
        )
    return tuple(names)


_OPTIONS = (
    click.argument("harness", metavar="[HARNESS]", required=False, type=click.Path(path_type=Path)),
    click.option(
        "--ops",
        "patterns",
        multiple=True,
        metavar="GLOB",
        help="Operators to fuzz: var, aten::var.correction, '*pad*', F.linear. Repeatable. "
        "[default: the harness's, those that --load adds, or all]",
    ),
    click.option(
        "--reaching",
        multiple=True,
        metavar="GLOB",
        help="Fuzz only the operators and cases that execute a native function or kernel of this "
        "name: '*ctc_loss*'. Repeatable.",
    ),
    click.option(
        "--changed",
        metavar="REF",
        help="Do as --reaching, for the functions that differ between this git commit and the "
        "working tree.",
    ),
    devices_option,
    load_options,
    click.option(
        "--seeds",
        "seed_paths",
        type=click.Path(path_type=Path),
        multiple=True,
        metavar="FILE",
        help="More valid calls to start from, made by `seeds` or `record --out`. Repeatable.",
    ),
    against_options,
    triage_time_option,
    click.option(
        "--memory",
        type=click.IntRange(256, 1 << 30),
        metavar="MIB",
        help="What a worker may allocate on top of torch itself, and on its device. "
        f"[default: {DEFAULT_MEMORY_BYTES >> 20}]",
    ),
    click.option(
        "--checks",
        multiple=True,
        callback=_check_names,
        metavar="NAMES",
        help=f"Run only these checks, separated by commas: {', '.join(CHECKS)}. [default: all]",
    ),
    click.option(
        "--without-check",
        multiple=True,
        callback=_check_names,
        metavar="NAME",
        help="Switch a check off. Repeatable.",
    ),
    checker_option,
    rules_option,
    click.option(
        "--without", type=click.Choice(PARTS), multiple=True, help="Switch a part off. Repeatable."
    ),
    click.option(
        "--cluster",
        metavar="ADDRESS",
        help="Run the jobs on this Dask scheduler's workers: tcp://HOST:8786, or a scheduler file.",
    ),
    db_option,
)
# A flag, the setting that it sets aside, and that setting's empty value.
_REPLACES = (
    ("seconds", "calls", None),
    ("calls", "seconds", None),
    ("harness", "patterns", ()),
    ("checks", "without_check", ()),
)


def _with_flags_winning(values: dict[str, Any]) -> dict[str, Any]:
    source = click.get_current_context().get_parameter_source
    for flag, setting, empty in _REPLACES:
        given = source(flag) is ParameterSource.COMMANDLINE
        if given and source(setting) is ParameterSource.DEFAULT_MAP:
            values[setting] = empty
    return values


def _take_settings(values: dict[str, Any]) -> Settings:
    """Takes out of a command's values those that make up its settings."""
    usual = USUAL_CHECKS if values["against"] else CHECKS
    on = set(values.pop("checks") or usual).difference(values.pop("without_check"))
    if not on:
        raise InputError("--checks and --without-check leave no check to run")
    memory = values.pop("memory")
    values |= {
        "checks_off": tuple(name for name in CHECKS if name not in on),
        "memory_bytes": memory << 20 if memory else usual_memory(values.get("large", False)),
        "triage_seconds": values.pop("triage_time"),
        "seed": random.randrange(10**6) if values["seed"] is None else values["seed"] % 2**63,
        "jobs": values["jobs"] or 0,
    }
    return Settings(
        **{name: values.pop(name) for name in Settings.__struct_fields__ if name in values}
    )


def campaign_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options. The command gets them, and its own settings, as its first argument."""

    @functools.wraps(command)
    def bundled(**given: Any) -> Any:
        values = _with_flags_winning(given)
        values["settings"] = _take_settings(values)
        return command(CampaignOptions(*map(values.pop, CampaignOptions._fields)), **values)

    return functools.reduce(lambda inner, option: option(inner), reversed(_OPTIONS), bundled)
