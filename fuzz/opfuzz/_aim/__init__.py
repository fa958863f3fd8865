"""Works out which native code `--reaching` and `--changed` mean."""
