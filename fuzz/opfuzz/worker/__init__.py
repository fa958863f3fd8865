"""The only part of opfuzz that imports torch. It runs in processes that may die at any moment.

Nothing here is public API.
"""

__all__: list[str] = []
