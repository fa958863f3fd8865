"""Builds a case's arguments and makes one call."""
