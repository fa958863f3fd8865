"""The Python side of native/runtime, and what it needs to know about libraries."""
