"""These modules run in a worker process, which runs many tasks at once."""
