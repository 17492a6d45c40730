"""What users call: the command, the Python API, and what they show."""
