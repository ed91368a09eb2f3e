"""File formats: a registry, one module for each format, and the code that the formats share."""
