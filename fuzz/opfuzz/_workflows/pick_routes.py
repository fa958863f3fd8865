"""Turns recorded public calls into routes, and picks a few for each overload."""

import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from opfuzz._catalog.operators import Catalog
from opfuzz._jobs.local import lone_job
from opfuzz._launch.worker_process import child_environment
from opfuzz._protocol.messages import Build
from opfuzz._workflows.pick_seeds import is_valid
from optriage.base.errors import CannotFuzz, InputError
from optriage.base.log import suppressed
from optriage.base.text import last_line
from optriage.case.codec import case_from_json
from optriage.case.complexity import complexity
from optriage.case.model import Case
from optriage.case.routes import reach, route_of, valid_call
from optriage.case.tree import sizes_in

_ROUTES_PER_OVERLOAD, _MOST_TRIED = 3, 8


def run_recorder(module: str, folder: Path, *arguments: str) -> None:
    """Runs one of the programs in worker/record."""
    command = [sys.executable, "-m", f"opfuzz.worker.record.{module}", str(folder), *arguments]
    environment = child_environment(False)
    ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if ran.returncode:
        raise CannotFuzz(f"cannot run the samples: {last_line(ran.stderr)}")


def _best_first(routes: list[Case]) -> Iterator[Case]:
    """Yields the routes that decide most, taking turns among the public calls."""
    used: Counter[str] = Counter()

    def unfitness(route: Case) -> tuple[object, ...]:
        assert route.via
        sizes, is_module = sizes_in(route), route.via.is_module
        # An empty tensor takes a shortcut, and equal sizes make for wrong links.
        fit = 0 not in sizes, route_of(route).direct, reach(route), not is_module, len(sizes)
        return tuple(-number for number in fit), complexity((route,))

    left = sorted(routes, key=unfitness)
    while left:
        best = min(left, key=lambda route: used[route.via.title if route.via else ""])
        left.remove(best)
        used[best.via.title if best.via else ""] += 1
        yield best


def pick_routes(folder: Path, build: Build, say: Callable[[str], None]) -> list[Case]:
    """Picks routes whose calls pass every detector on the CPU."""
    if not any(folder.glob("*.public")):
        return []
    run_recorder("route_tracing", folder)
    by_operator = defaultdict(list)
    for file in sorted(folder.glob("*.routes")):
        for line in file.read_text().split("\n"):
            with suppressed(InputError):  # a process may have died in mid-line
                route = case_from_json(line)
                by_operator[route.operator].append(route)
    if not by_operator:
        return []
    catalog, picked = Catalog(build), list[Case]()
    with lone_job(catalog, "cpu", lambda e: say(f"opfuzz failed: {e.logged()}")) as (job, _):
        for name in sorted(by_operator.keys() & catalog.callable_names):
            allowed = (route for route in by_operator[name] if job.can_run(route))
            tried = islice(_best_first(list(allowed)), _MOST_TRIED)
            valid = (route for route in tried if is_valid(job, valid_call(route, name)))
            picked += islice(valid, _ROUTES_PER_OVERLOAD)
    return picked
