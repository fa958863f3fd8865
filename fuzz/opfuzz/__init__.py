"""A fuzzer for PyTorch's native operators.

The public API is the `opfuzz` command, the names in `__all__`, `opfuzz.strategies` and the pytest
fixture `opfuzz_check`. Everything else is private.
"""

from opfuzz._api import Bucket, check, fuzz
from opfuzz._harness import Harness

__all__ = ["Bucket", "Harness", "check", "fuzz"]
