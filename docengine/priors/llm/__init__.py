"""The LLM prior: a language model groups a page's numbered text lines into regions."""
