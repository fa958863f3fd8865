"""Tries each part of the fuzzer for real, and says which ones work on this machine."""
