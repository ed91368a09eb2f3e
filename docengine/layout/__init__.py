"""Document structure from geometry: text blocks, reading order and the text of each region."""
