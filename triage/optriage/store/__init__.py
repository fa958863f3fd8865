"""The SQLite store. Reading uses sqlite3 alone, so that triage commands start at once."""
