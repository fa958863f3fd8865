"""One observed fault: its model, how it is stored, and what it takes to see it."""
