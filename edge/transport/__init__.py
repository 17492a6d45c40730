"""Carries envelopes between real machines, over Flower's Fleet API."""
