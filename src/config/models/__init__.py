"""These modules choose a model, and find its address, key, limits and price."""
