"""This package fetches, converts and serves the embedded model, in a child process."""
