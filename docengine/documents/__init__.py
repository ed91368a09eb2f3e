"""Discovery of source files, and decoding of their pages to pixels."""
