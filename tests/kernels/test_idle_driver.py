"""That a campaign on another device keeps NVIDIA's driver out of its calls."""

import subprocess

import pytest

from helpers import aten, ends_quietly, floats
from opfuzz._catalog.build import describe_build
from opfuzz._catalog.operators import Catalog
from opfuzz._jobs.local import lone_job

# As much of a driver as it takes for CUDA's runtime to start it. It then finds no device.
DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int cuInit(void) {
  FILE* log = fopen(getenv("DRIVER_LOG"), "a");
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  fprintf(log, "cuInit sees %s\n", visible && !*visible ? "no device" : "devices");
  fclose(log);
  return 100;
}

int cuDriverGetVersion(int* version) { return *version = 13000, 0; }
static int unsupported(void) { return 801; }

int cuGetProcAddress_v2(const char* name, void** function) {
  *function = !strcmp(name, "cuInit")               ? (void*)cuInit
              : !strcmp(name, "cuDriverGetVersion") ? (void*)cuDriverGetVersion
              : !strcmp(name, "cuGetProcAddress")   ? (void*)cuGetProcAddress_v2
                                                    : (void*)unsupported;
  return 0;
}
"""


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_worker_starts_the_driver_once_and_its_children_never(tmp_path, monkeypatch, device):
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=DRIVER, text=True, check=True)
    catalog, log = Catalog(describe_build(device=device)), tmp_path / "log"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("DRIVER_LOG", str(log))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with lone_job(catalog, device, pytest.fail) as (job, _):
        for _child in range(3):
            assert ends_quietly(job, aten("neg", backward=True, self=floats(2))) == "returned"
    assert log.read_text() == "cuInit sees no device\n"
