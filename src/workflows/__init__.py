"""This package maintains repositories (`oarlock repo`), using sessions, batches and checks."""
