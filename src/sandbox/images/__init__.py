"""These modules turn a container image into a folder that a sandbox can use."""
