"""Takes personal paths, user names and host names out of a text that is to be published."""

import getpass
import os
import re
import socket
import sys
import tempfile
from collections.abc import Iterable

from optriage.base.log import suppressed

_HIDDEN = "<path>"
# What the system or a vendor has named.
_PUBLIC = re.compile(
    r"/(?:usr/(?:lib\w*|bin|include|local/(?:lib|bin|cuda[\d.-]*))|lib(?:64)?|bin|proc|sys|System"
    r"|opt/(?:homebrew|rocm[\d.-]*)|dev/null)(?:/|$)"
)
# From here on a path is the same for everyone.
_OURS = re.compile(
    r".*/(?:(?:site|dist)-packages/(?=(?:torch|triton|nvidia|opfuzz|optriage)\b)|lib/(?=python3)"
    r"|fuzz/(?=opfuzz/)|triage/(?=optriage/))(?!.*-packages/)"
)
_ONE_PLAIN_PATH = re.compile(r"(?!.*\.\./)[\w./+-]+")
_CODE_FILE = re.compile(r"/[\w.+-]+\.(?:py|so[\d.]*|dylib|c|cpp|cu|h|mm)$")
# A folder's name may have spaces, so a path takes in the next words if one of them has a slash.
_PATH = re.compile(
    r"""(?<=["'])~?/[^"'\n]*(?=["'])"""
    r"""|(?<![\w)\]>/])(?:-[IL]|~|\.\.?)?/(?=[^\s/])"""
    r"""(?:[^\s"':,;()]|(?: (?![-.~])[^\s"':,;()/]+){1,3}/)+"""
)
_ADDRESS = re.compile(
    r"\b(?!https://(?:\w+\.)?(?:pytorch\.org|nvidia\.com|github\.com/pytorch)/)[a-z]+://[^\s\"']+"
    r"|(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?![\w.+-])|\b[\w.+-]+@[\w-]+\.[a-z][\w.-]*"
)


def _public_part(path: str) -> str:
    if (ours := _OURS.match(path)) and _ONE_PLAIN_PATH.fullmatch(path, ours.end()):
        return f"{_HIDDEN}/{path[ours.end() :]}"
    if _PUBLIC.match(path) and _ONE_PLAIN_PATH.fullmatch(path):
        return path
    name = _CODE_FILE.search(path)
    return _HIDDEN + (name[0] if name else "")


def _names() -> dict[str, str]:
    host = socket.gethostname()
    users = [os.environ.get(name, "") for name in ("USER", "LOGNAME", "SUDO_USER")]
    with suppressed(KeyError, OSError):  # a container's user may have no name
        users.append(getpass.getuser())
    users.append(os.path.basename(os.path.expanduser("~")))
    hosts = host, host.partition(".")[0], os.environ.get("HOSTNAME", "")
    return dict.fromkeys(users, "<user>") | dict.fromkeys(hosts, "<host>")


def anonymous(text: str, known_paths: Iterable[str] = ()) -> str:
    """Hides them. `known_paths` are found whatever characters they have."""
    roots = {*known_paths, os.path.expanduser("~"), sys.prefix, tempfile.gettempdir()}
    with suppressed(OSError):
        roots.add(os.getcwd())
    for root in sorted(roots, key=len, reverse=True):
        if os.path.isabs(root) and re.search(r"""[\s"':,;()]""", root):
            text = text.replace(root, "/hidden")
    text = _PATH.sub(lambda found: _public_part(found[0]), _ADDRESS.sub("<address>", text))
    for name, stand_in in sorted(_names().items(), key=lambda pair: -len(pair[0])):
        if name:
            text = re.sub(rf"(?i)(?<![^\W_]){re.escape(name)}(?![^\W_])", stand_in, text)
    return text
