"""Tells an error message that leaks internals, or that does not let a user tell what is wrong."""

import functools
import re

import msgspec

from optriage.evidence.error_messages import gist


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    pattern: str  # searched for in the message's first line, less any source location around it
    why: str


class Rules(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a user has changed."""

    cryptic: tuple[Rule, ...] = ()
    mute_rules: tuple[str, ...] = ()
    mute_messages: tuple[str, ...] = ()  # patterns


USUAL_RULES = Rules()

_VAGUE_WORD = (
    r"(?:un(?:implemented|supported|known|expected|defined|handled|reachable|recognized)|invalid"
    r"|illegal|bad|wrong|incorrect|internal|fatal|not?|yet|nyi|implemented|supported|fail\w*"
    r"|error|exception|occurred|data|d?types?|scalar|arg(?:ument)?s?|param(?:eter)?s?|inputs?"
    r"|values?|case|state|op(?:eration)?|should(?:n't)?|never|reach\w*|happen|get|here|an?|is"
    r"|this|the|of|for|false|todo)"
)
_A_TYPE = r"[\w:<> ]+"

BUILT_IN = (
    Rule(
        "internal-assert",
        r"INTERNAL ASSERT FAILED|[Pp]lease report a bug|[Ii]nternal error"
        r"|(?i:(?:file|send) a bug report|should never (?:be(?:en)? (?:called|reached)|\w+ here))",
        "it calls bad input a bug in torch",
    ),
    Rule(
        "raw-condition",
        r"to be true, but got false|^\[enforce fail|[Cc]heck failed:|failed assertion"
        r"|[Aa]ssertion [`'\"].* failed|[Aa]ssertion failed|^Expected cond to be True",
        "it quotes a condition from the source code in place of a reason",
    ),
    Rule(
        "c++-library",
        r"\bstd::(?!complex)\w|\b(?:vector|basic_string|map|array|bitset|_Map_base)::|^sto[ildf]$"
        r"|\b[Bb]ad[ _](?:alloc|cast|any|optional|variant|function|array)|^vector$|ArrayRef"
        r"|SmallVector|^bitset |^[Uu]nknown exception|Caught an unknown exception"
        r"|passed to at\(\) was not",
        "it comes from a C++ container or library, and says nothing about the call",
    ),
    Rule(
        "status-code",
        r"(?:CUDA|HIP|cuDNN|cuFFT|cusolver|hipsolver|cuda runtime|CUDA driver|NVRTC|CUTLASS"
        r"|MKL\b.*) (?:Frontend )?(?i:error)"
        r"|\b[A-Z]{4,}_STATUS_[A-Z_]+|\bcudaError[A-Z]|Error Domain="
        r"|device-side assert triggered|launch(?:ing)? (?:failed|failure)|invalid configuration arg"
        r"|(?:[Aa]rgument|[Pp]arameter) \d+ (?:ha[sd] (?:an )?illegal value|was incorrect)"
        r"|(?:fail\w*|cannot run)\b.{0,40}\b(?:error(?: code)?|status):? -?\d+",
        "it passes on a driver's or library's status, and names no argument",
    ),
    Rule(
        "backend-failure",
        r"could not \w+ .*(?:primitive|descriptor|memory|post-op|reorder|attribute)"
        r"|(?i:unable to find) (?:an engine|a valid \w+ algorithm)|function state object"
        r"|(?i:fail\w*).*\b(?:[QX]?NNPACK|xnn_\w+)|\b(?:[QX]?NNPACK|xnn_?\w+).*(?i:fail)"
        r"|LLVM ERROR|^loc\(|error: '\w+\.\w+' op|MPSNDArray|MLIR|uncaught exception"
        r"|command buffer|^Invalid buffer size|pipeline state object"
        r"|^Failed to (?:run|tune) .*kernel"
        r"|(?i:\bno (?:\w+ ){0,2}(?:kernel|implementation|algorithm)s? (?:was )?(?:found|availab))",
        "it reports that a step inside the backend failed, not what is wrong with the call",
    ),
    Rule(
        "internal-names",
        r"Placeholder (?:storage|tensor)|(?:Tensor|Storage)Impl|TensorIterator|DispatchStub|IValue"
        r"|TensorAccessor|[Cc]annot access (?:data pointer|storage)|data is not allocated yet"
        r"|(?:on|of) (?:an )?[Uu]ndefined ?[Tt]ensor|does not have a device|null ?(?:ptr|pointer)"
        r"|\(\) called (?:on|but) |UNKNOWN_SCALAR|null storage|caffe2::Tensor"
        r"|called with an undefined Tensor|blas::\w+<.*> argument",
        "it speaks of torch's internals, which the caller never sees",
    ),
    Rule(
        "python-internals",
        r"^(?:list|tuple) (?:assignment )?index out of range|values to unpack|^'\w+' object "
        r"|^unsupported operand type|^(?:integer |float )?(?:division|modulo).* by zero"
        r"|local variable '\w+'|\(\) (?:missing \d+ required|takes \d+ positional|got an unexp)",
        "it is an accident in the operator's Python code, not a check",
    ),
    Rule(
        "no-subject",
        rf"^(?:[Ee]xpected scalar[ _]type {_A_TYPE} but found {_A_TYPE}"
        rf"|Found dtype {_A_TYPE} but expected {_A_TYPE}"
        rf"|value cannot be converted to type {_A_TYPE} without overflow.*"
        r"|(?:numel: )?integer multiplication overflow|Overflow when unpacking [\w ]+)\.?$",
        "it does not say which argument it is about",
    ),
    Rule(
        "contradiction",
        r"(?i:expected|must be|should be) ([\w\[\], ]+?),? but (?:got|found) \1\.?$",
        "it expects the very thing that it got",
    ),
    Rule(
        "says-nothing",
        rf"(?i)^\W*(?:{_VAGUE_WORD}\b\W*){{0,7}}$",
        "it names no argument, value or rule",
    ),
)


@functools.lru_cache(maxsize=4096)
def why_cryptic(message: str, rules: Rules = USUAL_RULES) -> str | None:
    """Says why a message is cryptic, if it is. It may start with the name of its exception."""
    text = gist(message)
    if any(re.search(pattern, text) for pattern in rules.mute_messages):
        return None
    for rule in (*rules.cryptic, *BUILT_IN):
        if rule.name not in rules.mute_rules and re.search(rule.pattern, text):
            return f"{rule.why} (rule {rule.name})"
    return None
