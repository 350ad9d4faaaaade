"""These modules declare the commands that set Oarlock up and check it."""
