"""A smoke's baseline and its result."""
