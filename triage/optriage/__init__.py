"""Understands faults: cases, findings, signatures, the store, minimizing and reproducers.

Nothing here is public API. This package imports neither opfuzz nor torch.
"""

__all__: list[str] = []
