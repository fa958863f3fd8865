"""The `opfuzz_check` fixture. pytest imports this at every start, so it imports little."""

from collections.abc import Callable
from typing import Any

import pytest

from opfuzz._api import check


@pytest.fixture
def opfuzz_check(pytestconfig: pytest.Config) -> Callable[..., None]:
    """Gives `opfuzz.check`, accepting what is in opfuzz-baseline.txt in pytest's root folder."""

    def check_or_fail(operator: Any, **options: Any) -> None:
        __tracebackhide__ = True
        try:
            check(operator, **{"baseline": pytestconfig.rootpath / "opfuzz-baseline.txt"} | options)
        except AssertionError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None

    return check_or_fail
