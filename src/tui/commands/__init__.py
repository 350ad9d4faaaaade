"""These are the slash commands of the terminal UI."""
