"""One call as plain data, with its operator's schema and its device."""
