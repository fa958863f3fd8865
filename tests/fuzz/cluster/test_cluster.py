"""Campaigns on a real Dask scheduler and workers, all on 127.0.0.1."""

import os
import shutil
import socket
from collections import Counter

import pytest

from helpers import descendants, is_running, read_until, saved_stats, wait_for
from opfuzz._cluster import messages
from opfuzz._cluster.coverage_sync import places_of
from opfuzz._cluster.load_transfer import PathMap, files_to_send, own_operators
from opfuzz._cluster.membership import Membership
from opfuzz._cluster.pool import pick_device
from opfuzz._cluster.remote_job import SharedCoverage
from opfuzz._jobs.job import JobLost
from optriage.environment.loads import Function, Loads


@pytest.mark.needs_runtime
def test_two_workers_fuzz_a_library_that_they_were_sent_and_one_is_killed(opfuzz, planted, cluster):
    library = shutil.copy(planted, opfuzz.folder)
    arguments = ("run", "--cluster", cluster.file, "--load", library, "--ops", "store")
    run = opfuzz.start(*arguments, "--calls", 2000)
    try:
        read_until(run, "Waiting for a Dask worker")
        os.remove(library)  # so that the workers cannot get it from the disk
        doomed, survivor = cluster.add_worker(), cluster.add_worker()
        assert run.wait(200) == 0, run.stderr.read()
        (bucket,), first = opfuzz.json("list"), saved_stats(opfuzz)
        assert bucket["verified"] and first.calls == 2000 and first.corpus and first.blocks
        assert f"load_library({library!r})" in opfuzz("repro", bucket["id"]).stdout

        shutil.copy(planted, library)
        run = opfuzz.start(*arguments, "--time", "5m")
        assert "with 2 jobs" in read_until(run, "Fuzzing") and read_until(run, "Resuming")
        wait_for(lambda: saved_stats(opfuzz).calls > first.calls)
        orphans = descendants(doomed.pid)
        doomed.kill()
        read_until(run, "Lost the job on tcp://127.0.0.1")
        calls = saved_stats(opfuzz).calls
        wait_for(lambda: saved_stats(opfuzz).calls > calls + 2000)
        orphans += descendants(survivor.pid)
    finally:
        run.kill()
    assert orphans and wait_for(lambda: not any(map(is_running, orphans)), 20)
    assert [b["id"] for b in opfuzz.json("list", "--all")] == [bucket["id"]]
    assert not saved_stats(opfuzz).own_faults


SLOW_LINK = """
import asyncio

def dask_setup(worker):
    send = worker.handlers["get_data"]

    async def send_slowly(comm, **request):
        await asyncio.sleep(0.6)
        return await send(comm, **request)

    worker.handlers["get_data"] = send_slowly
"""


def test_an_answer_arrives_over_a_link_that_is_slower_than_the_polling(cluster):
    cluster.add_worker(DASK_DISTRIBUTED__WORKER__PRELOAD=repr([SLOW_LINK]))
    membership = Membership(str(cluster.file), None)
    try:
        (member,) = membership.first_members(90, print)
        with pytest.raises(JobLost, match="has restarted"):  # its answer, as it has no job
            member.connection.ask(messages.Survey(None), messages.Surveyed, seconds=30)
    finally:
        membership.dismiss()
        membership.disconnect()


PRETENDS = "import os, torch; torch.__version__ = os.environ.get('PRETEND', torch.__version__)"


def test_a_worker_with_another_torch_is_refused(opfuzz, cluster):
    (opfuzz.folder / "pretends.py").write_text(PRETENDS)
    cluster.add_worker(PRETEND="2.0.1")
    arguments = ("run", "--cluster", cluster.file, "--load", "pretends.py", "--ops", "add")
    error = opfuzz(*arguments, status=3).stderr.splitlines()[-1]
    assert "builds differ: tcp://127.0.0.1" in error and "has torch 2.0.1" in error
    assert not (opfuzz.folder / "opfuzz.db").exists()


@pytest.mark.needs_runtime
def test_a_smoke_on_a_cluster_goes_red_and_the_loss_of_the_scheduler_is_told(
    opfuzz, planted, cluster
):
    cluster.add_worker()
    shared = ("--cluster", cluster.file, "--load", planted, "--ops", "store")
    assert "past the end" in opfuzz("smoke", *shared, "--calls", 2000, status=1).stdout
    run = opfuzz.start("run", *shared, "--time", "5m")
    try:
        wait_for(lambda: len(c := saved_stats(opfuzz).campaigns) == 2 and c[1]["seconds"])
        cluster.scheduler.kill()
        assert read_until(run, "Everything is saved").startswith("Error: ") and run.wait(60) == 3
    finally:
        run.kill()


def test_a_late_worker_is_put_to_work_and_one_whose_job_was_lost_is_asked_again(
    opfuzz, planted, cluster
):
    library = shutil.copy(planted, opfuzz.folder)
    cluster.add_worker()
    shared = ("--cluster", cluster.file, "--load", library, "--ops", "combination")
    run = opfuzz.start("run", *shared, "--time", "5m")
    try:
        assert "with 1 job" in read_until(run, "Fuzzing")
        cluster.add_worker()
        assert "Added the job on" in read_until(run, "the job on")
        os.remove(library)  # both have loaded it from the disk, and will now need their copies
        told = [read_until(run, "the job on").split()[0] for _ in range(4)]
        assert sorted(told) == ["Added", "Added", "Lost", "Lost"]
        calls = saved_stats(opfuzz).calls
        wait_for(lambda: saved_stats(opfuzz).calls > calls + 2000)
    finally:
        run.kill()


def test_an_address_where_nothing_answers_is_a_clear_error(opfuzz):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        assert "no Dask scheduler answers" in opfuzz.error("run", "--cluster", address, status=3)
    assert "no scheduler file" in opfuzz.error("run", "--cluster", "missing.json")
    assert "is not like tcp://" in opfuzz.error("run", "--cluster", "nonsense://")


def test_workers_that_see_the_same_gpus_get_one_each():
    taken = Counter()
    for _ in range(3):
        taken[pick_device(["cuda"], 4, taken)] += 1
    assert taken == {"cuda:0": 1, "cuda:1": 1, "cuda:2": 1}
    assert pick_device(["cuda:2", "cuda:3"], 4, taken) == "cuda:3"
    assert pick_device(["cuda"], 1, taken) == "cuda"


def test_a_job_is_sent_each_block_once():
    coverage = SharedCoverage(4)
    coverage.seen[0] = 1
    everything, position = coverage.since(None)
    coverage.add(places_of(b"\1\0\1\0"))
    news, position = coverage.since(position)
    assert (everything, news) == (places_of(b"\1"), places_of(b"\1\0\1", b"\1"))
    assert coverage.since(position)[0] == b"" and coverage.seen == b"\1\0\1\0"


def test_a_package_travels_whole_and_keeps_its_name_for_the_user(tmp_path):
    (tmp_path / "src" / "mine").mkdir(parents=True)
    (tmp_path / "src" / "mine" / "ops.py").write_text("f = 1")
    loads = Loads(("installed_module",), (Function(f"{tmp_path}/src/mine.ops", "f"),))
    files = files_to_send(loads)
    assert PathMap(files, own_operators(), tmp_path).loads_here(loads) == loads
    shutil.rmtree(tmp_path / "src")
    paths = PathMap(files, own_operators(), tmp_path)
    here = paths.loads_here(loads)
    assert here == Loads(("installed_module",), (Function(f"{tmp_path}/load-0/mine.ops", "f"),))
    assert (tmp_path / "load-0" / "mine" / "ops.py").read_text() == "f = 1"
    assert paths.loads_there(here) == loads
