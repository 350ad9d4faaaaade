"""These modules load and run extensions that are written in Python."""
