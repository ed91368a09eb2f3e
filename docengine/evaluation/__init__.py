"""Metrics of predicted regions against the ground truth, and cross-validation folds."""
