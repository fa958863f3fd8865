"""Writes a bucket out for people: as text, a regression test, an issue or a page."""
