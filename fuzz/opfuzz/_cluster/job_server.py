"""What runs in a Dask worker: a job like any on the supervisor's machine, kept between tasks."""

import contextlib
import os
import platform
import weakref
from typing import NoReturn

from msgspec.structs import replace

from opfuzz._catalog.build import describe_build
from opfuzz._catalog.operators import Catalog
from opfuzz._cluster import messages
from opfuzz._cluster.coverage_sync import mark, places_of
from opfuzz._cluster.load_transfer import PathMap
from opfuzz._files.scratch import scratch_folder
from opfuzz._jobs.local import LocalJob
from opfuzz._launch.plan import plan_launch
from opfuzz._native.coverage_plan import map_file
from opfuzz._protocol.messages import Build, OwnFault
from optriage.base.errors import CannotFuzz, InputError
from optriage.base.log import log
from optriage.case.codec import pack

_DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


class JobServer:
    """It is a task's result, so Dask drops it, and its processes, once the supervisor is gone."""

    def __init__(self) -> None:
        self._cleanup = contextlib.ExitStack()
        weakref.finalize(self, self._cleanup.close)
        self._scratch = self._cleanup.enter_context(scratch_folder())
        self._own_faults: list[OwnFault] = []
        self._build: Build | None = None
        self._job: LocalJob | None = None

    def __reduce__(self) -> NoReturn:
        raise TypeError("a job server has processes, and cannot leave its Dask worker")

    def serve(self, packed: bytes) -> bytes:
        answer: messages.Answer
        try:
            answer = self._answer(messages.decode_request(packed))
        except (InputError, CannotFuzz, OSError) as error:
            answer = messages.Failed(str(error), isinstance(error, InputError))
        reply = pack((answer, self._own_faults))
        self._own_faults.clear()
        return reply

    def _answer(self, request: messages.Request) -> messages.Answer:
        job = self._job
        match request:
            case messages.Introduce():
                return self._introduce(request)
            case messages.Start() if self._build:
                return self._start(request, self._build)
            case messages.Fuzz() if job:
                return self._fuzz(request, job)
            case messages.RunTrial(trial) if job:
                return messages.RanTrial(job.run(trial))
            case messages.RunScript(script, under, other_heap) if job:
                script = self._paths.script_here(script, self._loads_there)
                return messages.RanScript(job.run_script(script, under, other_heap))
            case messages.Survey(None) if job:
                job.end_survey()
                return messages.Surveyed([])
            case messages.Survey(list(cases)) if job:
                return messages.Surveyed(job.survey(cases))
        return messages.Failed("its Dask worker has restarted")

    def _introduce(self, request: messages.Introduce) -> messages.Introduced:
        self._paths = PathMap(request.files, request.own_operators, self._scratch)
        build = describe_build(self._paths.loads_here(request.loads), request.device_type)
        self._build = build
        loads = self._paths.loads_there(build.environment.loads)
        place = ascii((platform.node(), *map(os.environ.get, _DEVICE_VARIABLES)))
        return messages.Introduced(build.with_loads(loads), place)

    def _start(self, request: messages.Start, own: Build) -> messages.Started:
        self._loads_there = request.build.environment.loads
        build = request.build.with_loads(self._paths.loads_here(self._loads_there))
        build = replace(build, libraries=own.libraries, traits=own.traits)
        settings = request.settings
        launch = plan_launch(build, settings.devices[0], self._scratch, settings, log.info)
        job = LocalJob(Catalog(build), launch, self._scratch, self._own_faults.append)
        self._cleanup.callback(job.close)
        missing = launch.missing + job.wait_until_ready()
        plan = launch.setup.coverage
        self._seen = map_file(plan.seen_file) if plan else bytearray()
        self._shared = bytearray(len(self._seen))  # what the supervisor knows of
        self._job = job
        return messages.Started(job.setup, missing, launch.preload)

    def _fuzz(self, request: messages.Fuzz, job: LocalJob) -> messages.Fuzzed:
        mark([self._seen, self._shared], request.new_blocks)
        results = [*job.fuzz(request.orders, request.seconds)]
        seen = bytes(self._seen)
        new_blocks, self._shared = places_of(seen, bytes(self._shared)), bytearray(seen)
        return messages.Fuzzed(results, new_blocks)
