"""A fuzzer for PyTorch's native operators.

The public API is the `opfuzz` command and the names in `__all__`. Everything else is private.
"""

from opfuzz._harness import Harness

__all__ = ["Harness"]
