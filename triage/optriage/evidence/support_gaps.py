"""Tells an error that states what a device or a machine cannot do. Such an error is no bug."""

import functools
import re

from optriage.case.schema import family
from optriage.evidence.cryptic_rules import why_cryptic
from optriage.evidence.error_messages import gist, names_a_dtype
from optriage.evidence.internal_asserts import read_assertion

_REFUSAL = re.compile(
    r"(?i)(?:not|n't) (?:\w+ ){0,2}(?:implement|support)|un(?:supported|implemented)"
    r"|only (?:\w+ )?(?:support|implemented)|support\w* only|no support|undefined type"
)
_DTYPE_CLASS = re.compile(r"(?i)\b(?:float\w*|integ\w+|complex|bool\w*|double|half|long)\b")
# The dispatcher's and the stubs' ways to say that there is no kernel, and meta's that it has none
# that works without values.
_NO_KERNEL = re.compile(
    r"^Could not run '|DispatchStub: (?:missing|unsupported)|not compiled with"
    r"|(?i:meta tensor|data[- ]dependent)"
)
_LIMITS = (
    # A feature that is missing.
    r"\bonly\b[^.:]* (?:supported|implemented)\b|\bsupports\b[^.:]* (?:only|up to|<=?) |\bNYI\b"
    r"|(?:not|n't) (?:allow|know how)\b|\bcurrent(?:ly)? (?:limit|expects|algorithm)"
    r"|can only be applied|support (?:is )?only",
    # A size past what a kernel can index.
    r"INT(?:32)?(?:_t |_)MAX|\b2(?:\*\*|\^)\d\d|\b32.?bit (?:index|iter|u?int|unsigned)|\b\d+ ?Gb\b"
    r"|\btoo (?:large|big|many dim)|too many \(|(?:not|n't) (?:have|\w+ on|process) more than \d"
    r"|exceeds (?:\w+ ){1,2}(?:max|limit)|maximum \w+ grid|kernel capacity"
    r"|enough shared.memory|shared memory too|(?:not|n't) handle .* exceeds",
    # Hardware, a system or a library that is too old.
    r"compute capability|\bSM_?\d\d|macOS ?\d|GPUs? or newer"
    r"|requires (?:compiling|(?:CUDA|cu[a-z]+) (?:>=|\d))",
)
_LIMIT = re.compile("|".join(_LIMITS), re.IGNORECASE)
_MACHINE_LACKS = re.compile(
    r"Failed to find C(?:\+\+)? compiler|cannot open shared object|failed to open libnvrtc"
    r"|^Can't get (?:cu|nvrtc)[A-Z]|^Failed to load metallib|XPC_ERROR_CONNECTION"
    r"|no kernel image is available|not compiled for SM|unsupported toolchain"
    r"|driver .{0,20}(?:too old|insufficient)|Insufficient Driver|No CUDA GPUs|busy or unavailable"
    r"|no NVIDIA driver|driver initialization failed"
    r"|^CUDA unknown error|uncorrectable ECC|No space left on device"
)


def _own_words(message: str) -> str:
    """Leaves out the source code that a message quotes, whose names tell a user nothing."""
    assertion = read_assertion(message)
    return assertion.explanation if assertion else gist(message).partition(" when calling `")[0]


def _is_refusal(message: str) -> bool:
    return bool(_REFUSAL.search(_own_words(message))) or message.startswith("NotImplementedError")


@functools.lru_cache(maxsize=4096)
def lacks_kernel(message: str, operator: str) -> bool:
    """Whether it refuses the call and names the operator or dtype that is not supported."""
    if _NO_KERNEL.search(gist(message)):
        return True
    if not _is_refusal(message):
        return False
    text = _own_words(message)
    named = re.search(rf"(?<![a-z]){re.escape(family(operator))}(?![a-z])|\w::\w|[a-z]_[a-z]", text)
    return bool(named or names_a_dtype(text) or _DTYPE_CLASS.search(text))


@functools.lru_cache(maxsize=4096)
def is_the_machines_lack(message: str) -> bool:
    """Whether it is about a compiler, driver or library that this machine does not have."""
    return _MACHINE_LACKS.search(gist(message)) is not None


@functools.lru_cache(maxsize=4096)
def is_support_gap(message: str, operator: str) -> bool:
    """Whether it states a lack or a limit, in words that tell a user which."""
    if lacks_kernel(message, operator) or is_the_machines_lack(message):
        return True
    return bool(_is_refusal(message) or _LIMIT.search(gist(message))) and not why_cryptic(message)
