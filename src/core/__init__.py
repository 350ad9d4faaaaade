"""The core holds a session's types and its turn machine, and nothing that touches the world.

It has no Trio, no clock, no randomness and no I/O, so every decision in it can be tested with
plain values. Start reading at `turn/__init__.py`.
"""
