"""Training on pseudo-labels as in the fusion paper, with an option for each component."""
