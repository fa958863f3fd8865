"""What there is to fuzz: a build's operators, their seeds, and what may not be called."""
