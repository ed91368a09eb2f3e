"""The built-in detector architectures."""
