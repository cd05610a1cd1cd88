"""Fingerprint experiments: what gives a model away."""
