"""These modules write what a batch leaves in its folder."""
