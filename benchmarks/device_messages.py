"""Lists a wheel's MPS or CUDA kernels and error messages, and what our rules make of each message.

    python benchmarks/device_messages.py torch-2.13.0-cp312-cp312-macosx_14_0_arm64.whl --out DIR
    python benchmarks/device_messages.py .venv-kernels/lib/python3.11/site-packages --out DIR

It runs none of the wheel's code, and needs c++filt, NumPy and PyYAML.
"""

import argparse
import json
import re
import tempfile
import zipfile
from collections import Counter
from pathlib import Path

from optriage.evidence.cryptic_rules import why_cryptic
from optriage.evidence.error_messages import is_out_of_memory
from optriage.evidence.internal_asserts import MARKER
from optriage.evidence.support_gaps import is_support_gap
from wheel_reading.images import Image
from wheel_reading.kernels import TABLE, dispatch_keys
from wheel_reading.messages import Message, messages_of

SEEDS = Path(__file__).resolve().parents[1] / "corpus" / "seeds.jsonl"
LIBRARIES = {
    "mps": ("libtorch_cpu.dylib",),
    "cuda": ("libtorch_cuda.so", "libtorch_cuda_linalg.so", "libc10_cuda.so"),
}
_MPS = re.compile(r"(?<![a-z])mps|MPS|\.mm\b")
_LINE = re.compile(r'(?<="):\d+,')  # generated code repeats one assert on a thousand lines
_NO_OPERATORS = re.compile(r"torch/csrc/|third_party/(?!flash|cutlass)|^_ZN(?:4c10d|5torch|4gloo)")


def is_the_devices(message: Message, device: str) -> bool:
    """Whether an operator may raise it on the device. MPS shares its library with the CPU."""
    if _NO_OPERATORS.search(message.file) or _NO_OPERATORS.search(message.function):
        return False
    return device != "mps" or any(map(_MPS.search, (message.text, message.file, message.function)))


def verdict(message: str) -> str:
    """Says what becomes of an error that a device raises for a call that the CPU accepts."""
    if is_out_of_memory(message):
        return "no finding"
    if is_support_gap(message, "aten::unknown"):
        return "support gap"
    if MARKER in message:
        return "internal-assert"
    return "cryptic-error" if why_cryptic(message) else "mismatch"


def report_kernels(root: Path, device: str, out: Path) -> None:
    kernels = dispatch_keys(root / TABLE, device)
    (out / f"{device}-kernels.json").write_text(json.dumps(kernels, indent=1))
    seeded = {json.loads(line).get("operator") for line in SEEDS.read_text().splitlines()}
    print(f"{len(kernels)} overloads have a kernel, and {len(kernels.keys() & seeded)} a seed")
    for key, count in Counter(key for keys in kernels.values() for key in keys).most_common():
        alone = sum(key in keys and device.upper() not in keys for keys in kernels.values())
        print(f"  {key}: {count}, of which {alone} have no dense kernel")


def report_messages(root: Path, device: str, out: Path) -> None:
    images = [Image(root / "torch" / "lib" / name) for name in LIBRARIES[device]]
    places = [one for image in images for one in messages_of(image) if is_the_devices(one, device)]
    read = {f"{p.exception}: {_LINE.sub(':1,', p.text)}": p.file for p in places if p.text}
    rows = [
        {"message": message, "file": Path(file).name, "verdict": verdict(message)}
        for message, file in sorted(read.items())
    ]
    (out / f"{device}-messages.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in rows))
    unread = sum(not one.text for one in places)
    print(f"{len(places)} places raise; {unread} could not be read; {len(rows)} distinct messages")
    for name, count in Counter(row["verdict"] for row in rows).most_common():
        print(f"  {name}: {count}")
    report_leftovers(images, {one.text for one in places}, device, out)


def report_leftovers(images: list[Image], messages: set[str], device: str, out: Path) -> None:
    """Lists the sentences that name the device and are in no message: warnings, logs and misses."""
    naming, said = re.compile(rf"\b{device.upper()}\b"), "\0".join(messages)
    strings = (text for image in images for text in image.all_strings() if len(text) < 600)
    sentences = {text for text in strings if text.count(" ") >= 3 and naming.search(text)}
    left = sorted(text for text in sentences if text not in said)
    (out / f"{device}-leftovers.json").write_text(json.dumps(left, indent=1))
    print(f"{len(sentences)} sentences name {device.upper()}; {len(left)} are in no message")


def report(root: Path, out: Path) -> None:
    devices = [d for d, names in LIBRARIES.items() if (root / "torch/lib" / names[0]).exists()]
    if not devices:
        raise SystemExit("that is no torch for macOS on Apple silicon, or for CUDA on Linux")
    out.mkdir(parents=True, exist_ok=True)
    report_kernels(root, devices[0], out)
    report_messages(root, devices[0], out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("torch", type=Path, help="a wheel, or the folder that one is installed in")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the lists")
    options = parser.parse_args()
    if options.torch.is_dir():
        report(options.torch, options.out)
        return
    wanted = {TABLE, *(f"torch/lib/{name}" for names in LIBRARIES.values() for name in names)}
    with zipfile.ZipFile(options.torch) as wheel, tempfile.TemporaryDirectory() as folder:
        wheel.extractall(folder, wanted.intersection(wheel.namelist()))
        report(Path(folder), options.out)


if __name__ == "__main__":
    main()
