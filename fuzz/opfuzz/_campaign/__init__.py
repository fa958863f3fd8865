"""The supervisor: it owns corpus, coverage and schedule, and outlives every worker."""
