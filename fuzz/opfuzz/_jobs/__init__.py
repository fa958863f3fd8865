"""One of the --jobs: it has a worker fuzz a slice or run a trial, and judges what came of it."""
