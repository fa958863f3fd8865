"""The options that run and smoke share."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
from click.core import ParameterSource

from opfuzz._campaign.pool import JobPool, LocalPool
from opfuzz._campaign.settings import Settings
from opfuzz._catalog.scope import Scope, find_scope
from opfuzz._cli.options import (
    checker_option,
    db_option,
    devices_option,
    load_options,
    rules_option,
    triage_time_option,
)
from opfuzz._cli.output import say
from opfuzz._launch.plan import DEFAULT_MEMORY_BYTES, PARTS, find_checker, usual_memory
from optriage.base.errors import InputError
from optriage.base.text import count
from optriage.evidence.cryptic_rules import Rules
from optriage.store.campaign_lock import campaign_lock
from optriage.store.file import check_writable


class CampaignOptions(NamedTuple):
    harness: Path | None
    patterns: tuple[str, ...]
    devices: tuple[str, ...]
    loads: tuple[str, ...]
    seed_paths: tuple[Path, ...]
    triage_time: float
    memory: int | None
    checker: str
    rules: Rules
    without: tuple[str, ...]
    cluster: str | None
    db: Path

    @contextlib.contextmanager
    def pool(self, jobs: int | None, seconds: float | None) -> Iterator[JobPool]:
        """For as long as it lasts, the database is this campaign's alone."""
        check_writable(self.db)
        with campaign_lock(self.db), self._new_pool(jobs, seconds) as pool:
            yield pool

    def _new_pool(self, jobs: int | None, seconds: float | None) -> JobPool:
        if self.cluster is None:
            return LocalPool(say)
        from opfuzz._cluster.pool import DaskPool

        return DaskPool(self.cluster, jobs, seconds, say)

    def scope(self, pool: JobPool, jobs: int | None) -> Scope:
        if jobs and jobs < len(self.devices):
            raise InputError(f"--jobs {jobs} leaves some of the {len(self.devices)} devices idle")
        chosen = self.harness, self.patterns, self.devices, self.loads, self.seed_paths
        scope = find_scope(self.db, *chosen, "seeds" not in self.without, pool.describe)
        if self.checker:
            find_checker(scope.catalog.build.traits, self.checker)
        return scope

    def settings(self, scope: Scope, seed: int, large: bool = False, **budget: Any) -> Settings:
        return Settings(
            patterns=scope.patterns,
            devices=self.devices,
            seed=seed % 2**63,
            triage_seconds=self.triage_time,
            without=self.without,
            memory_bytes=self.memory << 20 if self.memory else usual_memory(large),
            rules=self.rules,
            checker=self.checker,
            large=large,
            **budget,
        )


def announce(scope: Scope, settings: Settings) -> None:
    say(
        f"Fuzzing {count(len(scope.operators), 'overload')} of torch "
        f"{scope.catalog.build.environment.torch} on {', '.join(settings.devices)}, "
        f"with {count(settings.jobs, 'job')} and seed {settings.seed}"
    )
    for warning in scope.warnings:
        say(f"Warning: {warning}")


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
    triage_time_option,
    click.option(
        "--memory",
        type=click.IntRange(256, 1 << 30),
        metavar="MIB",
        help="What a worker may allocate on top of torch itself, and on its device. "
        f"[default: {DEFAULT_MEMORY_BYTES >> 20}]",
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
_REPLACES = (("seconds", "calls", None), ("calls", "seconds", None), ("harness", "patterns", ()))


def _with_flags_winning(values: dict[str, Any]) -> dict[str, Any]:
    source = click.get_current_context().get_parameter_source
    for flag, setting, empty in _REPLACES:
        given = source(flag) is ParameterSource.COMMANDLINE
        if given and source(setting) is ParameterSource.DEFAULT_MAP:
            values[setting] = empty
    return values


def campaign_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """The command gets them all as its first argument."""

    @functools.wraps(command)
    def bundled(**given: Any) -> Any:
        values = _with_flags_winning(given)
        return command(CampaignOptions(*map(values.pop, CampaignOptions._fields)), **values)

    return functools.reduce(lambda inner, option: option(inner), reversed(_OPTIONS), bundled)
