"""Region priors inferred from a page's text, by an LLM or by a local model."""
