"""Reads the file in which a user adds and mutes rules for cryptic errors."""

import difflib
import re
from pathlib import Path

import msgspec

from optriage.base.errors import InputError
from optriage.base.user_files import read_toml, unreadable
from optriage.evidence.cryptic_rules import BUILT_IN, Rules


def read_rules(path: Path) -> Rules:
    def refusal(reason: object) -> InputError:
        return unreadable("rules", path, reason)

    try:
        rules = msgspec.convert(read_toml("rules", path), Rules)
    except msgspec.ValidationError as error:
        raise refusal(error) from None
    for pattern in (*(rule.pattern for rule in rules.cryptic), *rules.mute_messages):
        try:
            re.compile(pattern)
        except (re.error, RecursionError, OverflowError) as error:
            raise refusal(f"{pattern!r} is no regular expression ({error})") from None
    names = [rule.name for rule in (*BUILT_IN, *rules.cryptic)]
    for name in rules.mute_rules:
        if name not in names:
            near = difflib.get_close_matches(name, names, 1) or names
            raise refusal(f"there is no rule {name!r}; did you mean {', '.join(near)}?")
    return rules
