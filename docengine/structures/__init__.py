"""The data types that all layers share: pages, source files, text and page content."""
