"""Text extraction and orientation detection, from PDF text layers and with Tesseract."""
