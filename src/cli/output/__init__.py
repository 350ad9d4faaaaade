"""These modules write what the commands print, for people and for programs."""
