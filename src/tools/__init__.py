"""This package has the tools that a model can call. `registry` says how to add one."""
