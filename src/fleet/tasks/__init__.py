"""These modules read and check a batch's tasks."""
