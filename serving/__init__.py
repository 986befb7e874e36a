"""A request in, a priced page out."""
