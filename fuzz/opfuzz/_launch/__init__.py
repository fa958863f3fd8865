"""Starts the processes that import torch: workers and scripts."""
