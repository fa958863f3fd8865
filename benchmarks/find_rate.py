"""Measures opfuzz's find rate beside a blind fuzzer's, at equal core time, and plots it.

    python benchmarks/find_rate.py ../shared/baseline.py --known-bugs ../shared/known-bugs.jsonl

Each run's result is kept in --out and not repeated, so the command can be stopped and resumed.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from known_bugs import KnownBugs
from optriage.case.schema import base_name
from optriage.finding.model import CRASH_KINDS
from optriage.oracle.signature import signature
from optriage.store.reader import Reader

ABLATIONS = ("seeds", "coverage", "atheris", "guards")
COLUMNS = (
    "operators", "faulting_functions", "silent_buckets", "known_operators", "known_signatures",
    "crash_signatures", "silent_signatures", "accepted_share", "blocks", "calls_per_second",
    "triage_seconds",
)  # fmt: skip
SILENT_KINDS = ("wrong-result", "mismatch")
Result = dict[str, Any]


def kept(path: Path, measure: Callable[[], Result]) -> Result:
    if not path.exists():
        print(f"Measuring {path.stem}", file=sys.stderr)
        path.write_text(json.dumps(measure()))
    result: Result = json.loads(path.read_text())
    return result


def run_baseline(script: Path, core_seconds: int, seed: int) -> Result:
    command = [sys.executable, str(script.resolve()), f"--time={core_seconds}", f"--seed={seed}"]
    with tempfile.TemporaryDirectory() as scratch:
        printed = subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.PIPE).stdout
    result: Result = json.loads(printed)
    return result


def signatures_met(store: Reader, kinds: Collection[str]) -> int:
    """Counts what the fuzzing met, confirmed or not, so that runs compare with no triage."""
    campaign = store.campaigns()[0]
    ended = campaign["started"] + campaign["seconds"]
    buckets = [b for b in store.buckets() if not b.expected]
    met = (one for b in buckets for one in store.findings(b.id) if one.found <= ended)
    return len({signature(one.finding) for one in met if one.finding.kind in kinds})


def run_opfuzz(db: Path, options: argparse.Namespace, seed: int, without: str | None) -> Result:
    for stale in db.parent.glob(f"{db.name}*"):
        stale.unlink()
    command = [sys.executable, "-m", "opfuzz", "run", f"--db={db}", f"--seed={seed}"]
    command += [f"--time={options.time}", f"--jobs={options.jobs}"]
    command += [
        f"--triage-time={options.triage_time}",
        *([f"--without={without}"] if without else []),
    ]
    log = subprocess.run(command, check=True, stderr=subprocess.PIPE, text=True).stderr
    ended = time.time()
    progress = re.findall(r"^fuzzing (\d+):(\d+) .* ([\d,]+) blocks", log, re.MULTILINE)
    with Reader.open(db) as store:
        stats, buckets = store.stats(), store.buckets()
        calls, started = store.calls_by_operator(), stats.campaigns[0]["started"]
        confirmed = [bucket for bucket in buckets if bucket.is_confirmed]
        crashes = [b for b in confirmed if b.kind in CRASH_KINDS and not b.expected]
        total = re.search(r"^Fuzzing ([\d,]+) overloads", log, re.MULTILINE)
        assert total
        return {
            "operators": stats.crashing_operators,
            "faulting_functions": stats.faulting_functions,
            "silent_buckets": sum(b.kind in SILENT_KINDS and not b.expected for b in confirmed),
            "crash_signatures": signatures_met(store, CRASH_KINDS),
            "silent_signatures": signatures_met(store, SILENT_KINDS),
            "triage_seconds": ended - started - stats.campaigns[0]["seconds"],
            "buckets": stats.buckets,
            "accepted_share": stats.overloads_accepted / int(total[1].replace(",", "")),
            "blocks": stats.blocks,
            "calls_per_second": stats.calls_per_second,
            "never_accepted": sorted(name for name, (_, accepted) in calls.items() if not accepted),
            # For the known bugs, where expected buckets and internal asserts count too.
            "failing": sorted({base_name(o) for b in confirmed for o in b.confirmed_operators}),
            "crashing": sorted(
                {
                    base_name(name)
                    for bucket in confirmed
                    if bucket.kind in CRASH_KINDS
                    for name in bucket.confirmed_operators
                }
            ),
            "signatures": [key for bucket in confirmed for key in store.signatures(bucket.id)],
            "bucket_seconds": sorted(bucket.first_seen - started for bucket in crashes),
            "blocks_over_time": [
                (60 * int(minutes) + int(seconds), int(blocks.replace(",", "")))
                for minutes, seconds, blocks in progress
            ],
        }


def figures(result: Result, known: KnownBugs | None) -> Result:
    if "crashing_operators" in result:  # the baseline's own format
        names = result["crashing_operators"]
        share = result["overloads_accepted"] / result["overloads_called"]
        result = result | {"operators": len(names), "accepted_share": share}
        result |= {"crashing": names, "failing": names}
    return result | (known.found_in(result) if known else {})


def print_table(results: dict[str, list[Result]]) -> None:
    print(f"| fuzzer | runs | {' | '.join(COLUMNS)} |\n|{'---|' * (len(COLUMNS) + 2)}")
    for name, runs in results.items():
        cells = [name, str(len(runs))]
        for column in COLUMNS:
            values = [run[column] for run in runs if column in run]
            show = "{:.1%}".format if column == "accepted_share" else "{:,.0f}".format
            spread = f" ({show(min(values))}-{show(max(values))})" if len(values) > 1 else ""
            cells.append(show(statistics.median(values)) + spread if values else "")
        print(f"| {' | '.join(cells)} |")
    for run in results.get("opfuzz", []):
        if "known_missed" in run:
            print(f"Known operators missed: {', '.join(run['known_missed']) or 'none'}")


def plot(results: dict[str, list[Result]], seconds: int, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.6), layout="constrained")
    bugs, blocks = figure.subplots(1, 2)
    for number, (name, runs) in enumerate(
        item for item in results.items() if item[0] != "baseline"
    ):
        for index, run in enumerate(runs):
            style = {"color": f"C{number}", "label": None if index else name}
            times = [time for time in run["bucket_seconds"] if time <= seconds]
            bugs.step(times, range(1, len(times) + 1), where="post", **style)
            if run["blocks_over_time"]:
                blocks.plot(*zip((0, 0), *run["blocks_over_time"], strict=True), **style)
    bugs.set(xlabel="seconds", title="Confirmed memory and crash buckets")
    blocks.set(xlabel="seconds", title="Blocks in at::native and at::meta")
    bugs.legend()
    figure.savefig(path, dpi=90)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path, help="the blind fuzzer's script")
    parser.add_argument("--known-bugs", type=Path, help="public reports to look for, as JSON lines")
    parser.add_argument("--time", type=int, default=600, help="seconds of fuzzing in each run")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--triage-time", default="15m")
    parser.add_argument("--seeds", type=int, default=3, help="runs of opfuzz")
    parser.add_argument("--baseline-seeds", type=int, default=3, help="runs of the baseline")
    parser.add_argument("--ablation-seeds", type=int, default=3, help="runs with each part off")
    parser.add_argument(
        "--ablate", nargs="+", choices=ABLATIONS, default=ABLATIONS, help="the parts to switch off"
    )
    parser.add_argument("--out", type=Path, default=Path("build/find-rate"))
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    folder = options.out / f"{options.time}s-{options.jobs}jobs"
    folder.mkdir(parents=True, exist_ok=True)
    results: dict[str, list[Result]] = {}
    for without in (None, *options.ablate):
        name = f"without {without}" if without else "opfuzz"
        for seed in range(1, 1 + (options.ablation_seeds if without else options.seeds)):
            db = folder / f"{name.replace(' ', '-')}-{seed}.db"
            result = kept(db.with_suffix(".json"), partial(run_opfuzz, db, options, seed, without))
            results.setdefault(name, []).append(result)

    def baseline(seed: int) -> Result:
        measure = partial(run_baseline, options.baseline, options.time * options.jobs, seed)
        return kept(folder / f"baseline-{seed}.json", measure)

    with ThreadPoolExecutor(options.jobs) as pool:  # it uses one core, for `jobs` times as long
        if runs := list(pool.map(baseline, range(1, 1 + options.baseline_seeds))):
            results["baseline"] = runs
    known = KnownBugs(options.known_bugs, options.out, options.jobs) if options.known_bugs else None
    print_table({name: [figures(run, known) for run in runs] for name, runs in results.items()})
    plot(results, options.time, folder / "over-time.png")
    print(f"The plot, and each run's overloads that never accepted a call, are in {folder}")


if __name__ == "__main__":
    main()
