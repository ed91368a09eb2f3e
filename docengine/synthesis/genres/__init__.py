"""One module for each family of documents. Each function draws one page with a `Typesetter`."""
