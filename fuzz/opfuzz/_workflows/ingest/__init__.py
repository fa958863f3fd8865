"""Puts other people's failures into the buckets: logs, crash files and scripts."""
