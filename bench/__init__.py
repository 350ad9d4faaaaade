"""Oarlock's benchmarks. docs/internals/performance.md has the method and the figures."""
