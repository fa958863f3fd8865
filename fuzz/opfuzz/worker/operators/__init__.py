"""Loads torch and the user's code, and reads their operators and functions."""
