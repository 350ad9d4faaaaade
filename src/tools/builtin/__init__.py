"""These are the tools that come with Oarlock. Each is a typed function."""
