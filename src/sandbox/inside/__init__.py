"""This code runs outside the host process, in the fork server and in each sandbox's init.

It runs without site-packages, so it imports only the standard library and itself. It imports
everything at the start, because Python's own files are out of reach inside a sandbox. Each
import costs start-up time and memory in every sandbox, so there are few.
"""
