"""The three tiers, as both simulation and deployment run them."""
