"""This package is the terminal UI. Like any client, it sends commands and shows events.

`main` starts it, and `app` joins its parts. Those are `commands` for the slash commands, `input`
for the keys, `session` for the connection to a session, and `render` for the drawing.
"""
