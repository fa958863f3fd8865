"""Runs whole scripts: plainly, under the detectors, or with each call journalled."""
