"""This package runs batches: many tasks, each on its own copy, in workers here or on Ray.

`batch.py` is the place to start. It reads `tasks/`, hands them out with `coordinator/`, which
reaches each `worker/` through `transport/`, and writes what they give with `output/`.
"""
