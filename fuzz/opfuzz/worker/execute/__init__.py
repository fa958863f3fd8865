"""Runs one case, on the CPU or a device, and has the checks observe it."""
