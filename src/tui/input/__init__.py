"""These modules take keys: the editor, the pickers and the answers to requests."""
