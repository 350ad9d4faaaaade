"""This package finds and runs what users add to Oarlock: extensions, skills and MCP servers."""
