"""A real Dask scheduler and its workers, all on 127.0.0.1."""

import os
import subprocess
import sys

from helpers import wait_for

_LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Cluster:
    def __init__(self, folder):
        self.folder, self.file, self.processes = folder, folder / "scheduler.json", []
        self.scheduler = self._start("scheduler", "--port", "0")
        wait_for(lambda: self.file.exists() and self.file.stat().st_size)

    def _start(self, role, *flags, env=None):
        home = self.folder / f"{role}{len(self.processes)}"
        home.mkdir()
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *_LOOPBACK, *flags]
        with (home / "log").open("w") as log:
            environment = os.environ | {"TMPDIR": str(home)} | (env or {})
            command += ["--scheduler-file", self.file]
            process = subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log)
        self.processes.append(process)
        return process

    def add_worker(self, **env):
        return self._start("worker", "--no-nanny", "--nthreads", "1", env=env)

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
