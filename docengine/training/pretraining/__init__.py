"""Pre-training of the base model on generated pages."""
