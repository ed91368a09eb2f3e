"""A workspace directory: its inputs, page catalog, settings changes, table reader and SQL views."""
