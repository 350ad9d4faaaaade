"""These modules turn a policy into the mounts that make up a sandbox."""
