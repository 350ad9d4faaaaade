"""These modules turn events into the lines that the terminal shows."""
