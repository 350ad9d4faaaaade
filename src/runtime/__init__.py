"""The runtime is the public API, and the one place where a session's parts are put together.

`runtime.py` and `session.py` are what a program uses. `resolve.py` turns its `Options` into a
`SessionSpec`, and `builder.py` makes a `LiveSession` from that.
"""
