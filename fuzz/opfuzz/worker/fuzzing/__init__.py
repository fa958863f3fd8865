"""Fuzzes one slice: plans cases, runs them, and keeps what was new."""
