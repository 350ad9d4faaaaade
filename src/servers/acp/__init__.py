"""This package serves an editor over the Agent Client Protocol."""
