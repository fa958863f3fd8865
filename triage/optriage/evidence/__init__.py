"""What running a case did, and readers for error messages, frames and device reports."""
