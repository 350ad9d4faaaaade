"""A policy says what a sandbox may see, change, reach and run."""
