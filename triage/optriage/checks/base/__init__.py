"""What checks are made from: the interface, and the two usual sorts of check."""
