"""These modules install the Python packages that extensions and sandboxes need."""
