"""Runs a finding again, to tell whether it is real, and whether it is still there."""
