"""DINO, and the set prediction loss that all query-based detectors share."""
