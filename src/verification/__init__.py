"""This package decides whether the work is done, by the user's check or schema."""
