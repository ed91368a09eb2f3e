"""The local prior: a region model trained on the text and connected components of a few pages."""
