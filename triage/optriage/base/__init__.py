"""What every other folder may use: errors, the log, text and files."""
