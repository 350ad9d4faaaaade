"""These modules hold what building a request is in every API."""
