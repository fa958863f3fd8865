"""Compares what two calls gave, allowing for rounding."""
