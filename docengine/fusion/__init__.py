"""Fusion of the sources' regions into scored, audited pseudo-labels."""
