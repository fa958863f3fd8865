"""Says why a case fails, by finding the changes of one argument that make it pass."""
