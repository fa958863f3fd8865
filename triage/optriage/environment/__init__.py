"""What a case runs on: the type of device, and the code that is loaded beside torch."""
