"""A job that has two builds run the same cases, and finds only what differs."""
