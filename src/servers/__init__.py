"""These are the front ends for other programs: HTTP, and the Agent Client Protocol."""
