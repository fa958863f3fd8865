"""One observed fault: its model, its signature and its wording."""
