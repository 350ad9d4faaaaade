"""These modules connect the terminal UI to one session at a time."""
