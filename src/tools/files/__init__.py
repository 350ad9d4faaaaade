"""These modules hold what the file tools know of names, encodings and versions."""
