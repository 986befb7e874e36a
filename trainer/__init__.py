"""Examples in, versions out."""
