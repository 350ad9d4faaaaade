"""These modules carry calls, jobs and files between a batch and its workers."""
