"""Detector training: dataset, augmentation, schedule, hooks, optimizer and semi-supervised parts."""
