"""The observers of the audits, which look for silent bugs in valid calls."""
