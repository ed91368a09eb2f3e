"""Small machine-learning models in NumPy, and their serialisation to JSON."""
