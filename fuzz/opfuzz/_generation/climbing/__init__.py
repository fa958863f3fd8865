"""Finds a first valid call of an operator that has no seed, by passing one check after another."""
