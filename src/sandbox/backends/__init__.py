"""A backend makes the mounts of a sandbox and starts its init process."""
