"""What surrounds the calls of a process: the journal, limits and native detectors."""
