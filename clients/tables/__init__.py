"""Tables: reading them, and encoding their columns for a model."""
