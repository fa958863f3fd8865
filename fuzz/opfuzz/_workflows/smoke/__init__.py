"""A short campaign that passes or fails against a baseline."""
