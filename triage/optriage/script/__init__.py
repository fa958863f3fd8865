"""Writes a finding as a Python script."""
