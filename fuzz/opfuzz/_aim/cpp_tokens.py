"""Splits C, C++, CUDA and Objective-C source into tokens, without running the preprocessor."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_COMMENT = r"//(?:\\\n|[^\n])*|/\*.*?\*/"
_STRING = r'"(?:\\.|[^"\\\n])*"'
_TOKEN = re.compile(
    rf"""(?P<comment>{_COMMENT})
    |(?P<directive>^[ \t]*\#(?:\\\n|{_COMMENT}|{_STRING}|[^\n])*)
    |(?:u8|[uUL])?R"(?P<mark>[^(\s]*)\(.*?\)(?P=mark)"
    |{_STRING}|'(?:\\.|[^'\\\n])*'|\d[\w.']*|\w+|::|->|[=!]=|[^\s\\]""",
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)


class Token(NamedTuple):
    text: str  # a whole directive is one token, with a space between its own
    line: int

    @property
    def is_directive(self) -> bool:
        return self.text.startswith("# ")


def _all_tokens(source: str) -> Iterator[Token]:
    line, position = 1, 0
    for match in _TOKEN.finditer(source):
        line, position = line + source.count("\n", position, match.start()), match.start()
        if match["directive"]:
            words = (token.text for token in _all_tokens(match[0].replace("#", " ")))
            yield Token(f"# {' '.join(words)}", line)
        elif not match["comment"]:
            yield Token(match[0], line)


def tokens_of(source: str) -> Iterator[Token]:
    """Yields the tokens. Where each branch of an `#if` opens a brace, only the first counts."""
    depth = 0
    branches: list[tuple[int, bool]] = []  # the depth at each open #if, and whether to mute braces
    for token in _all_tokens(source.replace("\r\n", "\n")):
        if token.text.startswith("# if"):
            branches.append((depth, False))
        elif token.text.startswith("# el") and branches:
            branches[-1] = branches[-1][0], branches[-1][0] != depth
        elif token.text.startswith("# endif") and branches:
            branches.pop()
        elif token.text in ("{", "}"):
            if any(is_muted for _, is_muted in branches):
                continue
            depth += 1 if token.text == "{" else -1
        yield token
