"""These modules find what is wrong with a reply: that it is unfinished, or repeats itself."""
