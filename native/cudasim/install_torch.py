"""Makes an environment with a torch that has PTX for every CUDA kernel: conda-forge's build.

    pip install py-rattler && python native/cudasim/install_torch.py FOLDER

It needs no GPU, driver or conda. PyPI's builds will not do, since their PTX is stripped.
"""

import asyncio
import platform
import shutil
import sys
from pathlib import Path

import rattler

CHANNELS = ["conda-forge"]
PLATFORMS = ["linux-64", "noarch"]
# It goes in without its own dependencies, among which is a triton that is not needed.
PYTORCH = "pytorch ==2.10.0 cuda129_mkl_py313_h623d66f_303"
BESIDE_IT = [
    "libtorch ==2.10.0 cuda129_mkl_hd6d2a1f_303",
    *("python 3.13.*", "pip", "setuptools", "jinja2", "filelock", "networkx", "fsspec", "numpy"),
    *("optree", "typing_extensions", "sympy", "mpmath <1.4", "cuda-cudart-dev"),
]


async def find_packages() -> list[rattler.RepoDataRecord]:
    gateway = rattler.Gateway()
    machine = rattler.VirtualPackage.detect(
        rattler.VirtualPackageOverrides(cuda=rattler.Override.string("12.9"))
    )
    solved = await rattler.solve(CHANNELS, BESIDE_IT, gateway, PLATFORMS, virtual_packages=machine)
    offers = await gateway.query(CHANNELS, PLATFORMS, [PYTORCH], recursive=False)
    return [*solved, next(record for offer in offers for record in offer)]


async def install(folder: Path) -> None:
    packages = await find_packages()
    size = sum(package.size or 0 for package in packages)
    print(
        f"Downloading {len(packages)} packages from conda-forge: {size / 1e9:.1f} GB.", flush=True
    )
    # Beside the environment, so that files are linked and not copied, and go when it goes.
    downloads = folder / "downloads"
    await rattler.install(packages, folder, downloads, show_progress=sys.stderr.isatty())
    shutil.rmtree(downloads)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        sys.exit("This torch is for Linux on x86-64.")
    asyncio.run(install(Path(sys.argv[1]).resolve()))
