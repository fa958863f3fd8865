"""What runs in a user's own process: harnesses, `opfuzz.fuzz` and the strategies."""
