"""From a config to what a run works with: data, topology, model and evaluation."""
