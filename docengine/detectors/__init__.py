"""Detector configs, checkpoints, inference and the built-in models."""
