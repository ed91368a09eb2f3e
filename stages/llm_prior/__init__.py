"""The llm-prior stage and its steps."""
