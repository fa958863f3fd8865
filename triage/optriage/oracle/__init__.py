"""Asks the checks: what an outcome amounts to, and how a finding is identified and worded."""
