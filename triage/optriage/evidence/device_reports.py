"""Reads what GPU drivers, kernels and checkers print about a fault. Each format is a row."""

import re
from collections.abc import Container
from typing import Any, NamedTuple, get_args

from optriage.evidence.cpp_names import leading_name, simplify
from optriage.evidence.error_messages import mask
from optriage.evidence.kernel_sites import read_kernel_site
from optriage.evidence.outcome import DeviceFault, DeviceReport, KernelSite

_SANITIZER = r"========= +"
_AT_KERNEL = rf"[^\n]*\n{_SANITIZER}at (?:0x\w+ in )?(?P<kernel>[^\n]+)"
_FILE = r"(?<![\w.+-])(?P<file>[\w.+-]+\.\w+):(?P<line>\d+): "
# Stopping at the next `:12: ` keeps a search linear.
UP_TO_NEXT_PLACE = r"(?:(?!:\d+: )[^\n])*"
# A crash report holds it in a JSON string.
_METAL_ASSERTION = r"""failed assertion `(?P<check>(?:(?!'"[\],])[^\n])*)"""
SIMULATED_KERNEL = r"\n[^\n]*?cudasim: +(?:by [^\n]*? )?in (?P<kernel>[^\n]+)"
# A load whose value is not used lets the call go on, perhaps to a worse fault.
SIMULATED_ACCESS = tuple(
    r"cudasim: (?P<trouble>invalid|misaligned) (?P<space>\w+) (?P<access>read|write|atomic) "
    rf"of (?P<bytes>\d+) bytes (?P<place>[^\n]*){ending}{SIMULATED_KERNEL}"
    for ending in ("(?<!not used)", "")
)
# Loops that run any operator's code.
GENERIC_KERNEL = re.compile(r"(?:elementwise|::reduce|apply)_kernel|kernelPointwise|cub::|thrust::")
_KERNEL_PLUMBING = re.compile(
    r"::(?:gpu_|launch_)\w*kernel|copy|fill|operator|cub::|thrust::|^(?!at::)"
)
_SANITIZERS_LAMBDA = re.compile(r"\[lambda\([^][]*\)(?: mutable)? \(instance \d+\)\]")
_FAILED_BUFFER = "command buffer exited with error status"
# The reasons that follow it where the GPU is full, or was reset for another program's fault.
_FOR_NO_FAULT = r"(?s:.{0,300}?)(?:Insufficient Memory|victim of GPU error)"
_CHECK_CHARACTERS = 70
_TEXT_CHARACTERS = 300


class _Format(NamedTuple):
    tool: str
    fault: DeviceFault
    pattern: str  # may name a `kernel`, `file`, `check` and `access`, and an assert's `function`


def _simulated(fault: DeviceFault, start: str) -> _Format:
    return _Format("cudasim", fault, rf"cudasim: {start}[^\n]*{SIMULATED_KERNEL}")


# The most telling first: one fault often prints several of these.
_FORMATS = (
    _Format("cudasim", "bad-access", SIMULATED_ACCESS[0]),
    _simulated("device", "wrong device: "),
    _simulated("failure", "trap"),
    _simulated("barrier", "divergent barrier: "),
    _simulated("mask", "wrong mask: "),
    _simulated("race", r"race: \w+ (?P<access>read|write|atomic) "),
    _Format(
        "memcheck",
        "bad-access",
        rf"Invalid __\w+__ (?P<access>read|write|atomic) of size{_AT_KERNEL}",
    ),
    _Format(
        "initcheck",
        "uninitialized",
        rf"Uninitialized __\w+__ memory (?P<access>read) of size{_AT_KERNEL}",
    ),
    _Format("racecheck", "race", r"Race reported between \w+ access at (?P<kernel>[^\n]+)"),
    _Format("synccheck", "race", rf"Barrier error detected{_AT_KERNEL}"),
    _Format(
        "Metal shader validation",
        "bad-access",
        r"Invalid \w+ (?P<access>load|store)[^\n]{0,200}?"
        r"executing \w+ function: \"(?P<kernel>[^\"]+)\"",
    ),
    _Format(
        "kernel",
        "assert",
        rf"{_FILE}(?P<function>{UP_TO_NEXT_PLACE}?)(?:: )?"
        r"block: \[[\d, ]+\], thread: \[[\d, ]+\]:? "
        r"Assertion (?:failed: )?`(?P<check>[^\n]*?)`",
    ),
    _simulated("uninitialized", "uninitialized: "),
    _simulated("unwritten", "unwritten: "),
    _Format("cudasim", "bad-access", SIMULATED_ACCESS[1]),
    _simulated("stream", "wrong stream: "),
    _simulated("launch", "refused a launch "),
    _Format("ROCm", "bad-access", r"Memory access fault by GPU[^\n]*"),
    _Format(
        "driver",
        "bad-access",
        r"an illegal memory access was encountered|error: misaligned address"
        r"|operation not supported on global/shared address space",
    ),
    _Format("driver", "assert", r"device-side assert triggered"),
    # What the Neural Engine (`anec`) declines runs on the GPU instead.
    _Format("MLIR", "failure", r"(?:\)\)|:\d+:\d+): error: (?!'anec\.)(?P<check>[^\n]+)"),
    _Format("Metal", "failure", rf"{_FILE}{_METAL_ASSERTION}"),
    _Format("Metal", "failure", rf"\b\w+:\d+: {_METAL_ASSERTION}"),
    _Format("MLIR", "failure", r"LLVM ERROR: (?P<check>[^\n]+)"),
    _Format("Objective-C", "failure", r"uncaught exception '\w+', reason: '(?P<check>[^\n]*)"),
    _Format("Metal", "failure", rf"(?P<check>{_FAILED_BUFFER})(?!{_FOR_NO_FAULT})"),
)
# A refused launch is a fault only where it ends in no error, which takes more than a text to tell.
_USUAL_FAULTS = frozenset(get_args(DeviceFault)) - {"launch"}
_ACCESSES = {"read": "read", "load": "read", "write": "write", "store": "write", "atomic": "write"}
FAILED_ALLOCATION = r"out.of.memory|allocat|requested alloc|calloc"
_NO_ACCESS = re.compile(rf"{FAILED_ALLOCATION}|(?:SEGV|FPE|BUS|ILL|ABRT|stack-overflow)\b")
# MLIR's shaped types, and the dtype at the end of a Metal function's name.
_VARYING = re.compile(r"(?:tensor|memref)<[^>]*>|(?<=_)(?:[iuf]|bf)\d+\b")


# A graph's operation or a library's function, where a failure's text names one.
_NAMED = re.compile(
    r"loc\(\"([\w.]+)\"|'(\w+\.\w+)' op|operation (mps\.\w+)|Function (\w+) was not|key: (\w+)\)"
)


def _names_in(text: str) -> tuple[str, tuple[str, ...]]:
    """Returns a kernel's own name, and those of the functions whose lambdas it runs."""
    text = re.sub(r"\+0x\w+.*| in \S+:\d+$", "", text.strip())
    if text.startswith("_Z"):
        return leading_name(text), ()
    text = re.sub(r"<unnamed>::|_GLOBAL__N_\w+::", "", text)
    name, owners = simplify(_SANITIZERS_LAMBDA.sub("{lambda}", text))
    return name or text, owners


def kernel_name(text: str) -> str:
    return _names_in(text)[0]


def _kernel_site(text: str) -> str:
    """Names a kernel. A generic loop goes by the function whose lambda it runs, if that tells."""
    name, owners = _names_in(text)
    telling = (owner for owner in owners if not _KERNEL_PLUMBING.search(owner))
    return next(telling, name) if GENERIC_KERNEL.search(name) else name


def read_sanitizer_report(text: str) -> DeviceReport | None:
    """Reads AddressSanitizer's report of a bad access, but not of a signal or failed allocation."""
    found = re.search(r"ERROR: (?:HW)?AddressSanitizer: ([^\n]*)", text)
    if not found or _NO_ACCESS.match(found[1]):
        return None
    stated = re.search(r"(READ|WRITE) (?:of size \d+|memory access)", text[found.start() :])
    said = re.split(r" on (?:unknown )?(?:address|0x)", found[1])[0]
    said += f": {stated[0]}" if stated else ""
    fault: DeviceFault = "freed" if "free" in said else "bad-access"
    access: Any = stated and stated[1].lower()
    return DeviceReport("AddressSanitizer", fault, "", said[:_TEXT_CHARACTERS], access)


def _site_of(found: re.Match[str], tool: str) -> KernelSite | None:
    text = found.string[found.start() :]
    if tool == "kernel":  # the simulator follows a GPU's words with its own
        text = text.partition("cudasim: device assert")[2]
    elif tool != "cudasim":
        source = re.search(r" in (\S+:\d+)\s*$", found.groupdict().get("kernel", "")[-1000:])
        return source and KernelSite(source[1])
    return read_kernel_site(text) if text else None


def has_dropped_work(text: str) -> bool:
    """Whether Metal says that it has not run a command buffer, for no fault of the call's."""
    return re.search(_FAILED_BUFFER + _FOR_NO_FAULT, text) is not None


def read_device_report(text: str, sought: Container[str] = _USUAL_FAULTS) -> DeviceReport | None:
    if report := read_sanitizer_report(text):
        return report
    for tool, fault, pattern in _FORMATS:
        if fault in sought and (found := re.search(pattern, text)):
            parts = found.groupdict()
            check = mask(_VARYING.sub("T", parts.get("check", ""))).rstrip("'")
            names = (parts.get("file"), _kernel_site(parts.get("kernel", "")), check)
            site = ": ".join(name[:_CHECK_CHARACTERS] for name in names if name)
            quoted = " ".join(re.sub(_SANITIZER, "", found[0]).split())[:_TEXT_CHARACTERS]
            if tool == "cudasim":  # the rest is the kernel's whole signature
                quoted = found[0].partition("\n")[0].removeprefix("cudasim: ")[:_TEXT_CHARACTERS]
            access = _ACCESSES.get(parts.get("access", ""))
            kernel = kernel_name(
                parts.get("kernel") or parts.get("function", "").partition(" [with")[0]
            )
            if fault == "failure" and (named := _NAMED.search(text)):
                kernel = "".join(filter(None, named.groups()))
            location = f"{parts['file']}:{parts['line']}" if "file" in parts else ""
            at = _site_of(found, tool)
            return DeviceReport(tool, fault, site, quoted, access, kernel, location, at)  # type: ignore[arg-type]
    return None
