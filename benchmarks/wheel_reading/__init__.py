"""Reads what a torch wheel tells about a device, without running it."""
