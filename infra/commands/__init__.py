"""The commands, as functions named after them that take the parsed arguments."""
