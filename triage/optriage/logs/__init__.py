"""Reads other people's failure logs. A format is a row of `formats.FORMATS`, and a sample."""
