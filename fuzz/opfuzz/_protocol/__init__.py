"""The plain data that passes between the supervisor and a worker."""
