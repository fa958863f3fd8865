"""The audits, which look for silent bugs in valid calls and need no reference."""
