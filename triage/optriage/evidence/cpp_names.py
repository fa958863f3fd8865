"""Reduces a demangled C++ symbol to names that stay the same across dtypes and builds."""

import re

_NOISE = re.compile(
    r"\(anonymous namespace\)::| ?\[clone [^\]]*\]|\[abi:\w+\]| const\b| volatile\b"
    r"|\b(?:DEFAULT|AVX2|AVX512|SVE\d*|VSX|ZVECTOR)::"  # one kernel, compiled for several CPUs
    r"|(?<=\bstd::)__1::"  # libc++
)
# clang numbers some lambdas, as $_0, and LLVM's demangler spells the others 'lambda0'(int).
_CLANGS_LAMBDA = re.compile(r"\$_\d+|'(?:lambda|unnamed)\d*'")
_OPERATOR = re.compile(r"\boperator(?:\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>]=?| ?new| ?delete) ?")
_TOKEN = re.compile(r"[<>(){}, ]|[^<>(){}, ]+")


def simplify(demangled: str) -> tuple[str, tuple[str, ...]]:
    """Returns a symbol's own name, and the functions whose lambdas appear anywhere in it.

    A lambda goes by the name of the function that defines it.
    """
    names = [""]  # the name being read at each depth of brackets
    owners: dict[str, None] = {}
    plain = _CLANGS_LAMBDA.sub("{lambda}", _NOISE.sub("", demangled))
    for token in _TOKEN.findall(_OPERATOR.sub("operator", plain)):
        if token in "<({":
            if token == "{" and names[-1].endswith("::"):
                owners.setdefault(_before_lambda(names[-1]))
                names[-1] += "{"
            names.append("")
        elif token in ">)}":
            if len(names) > 1:
                names.pop()
        elif token in ", ":
            names[-1] = ""  # what came before was a return type or another argument
        else:
            names[-1] += token
    function = _before_lambda(names[0])
    return function, tuple(owner for owner in owners if owner and owner != function)


def _before_lambda(name: str) -> str:
    return name.partition("::{")[0].removesuffix("::")


def leading_name(mangled: str) -> str:
    """Reads a mangled symbol's own name, which comes first and is simple to read."""
    position, parts = len(mangled) - len(mangled.lstrip("_ZNK")), []
    while length := re.compile(r"L?(\d+)").match(mangled, position):
        position = length.end() + int(length[1])
        parts.append(mangled[length.end() : position])
    return "::".join(part for part in parts if not part.startswith("_GLOBAL__N"))
