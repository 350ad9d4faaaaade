"""These modules run in the batch's own process, and hand tasks to workers."""
