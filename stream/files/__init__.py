"""Users' log files in, events out."""
