"""Models loaded from the Hugging Face hub, or from a directory in its format."""
