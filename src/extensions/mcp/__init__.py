"""These modules offer the tools of Model Context Protocol servers."""
