"""A run's model from raw inputs to probabilities: as a module, and as files to take away."""
