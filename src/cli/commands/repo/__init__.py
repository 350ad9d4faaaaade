"""These modules declare the commands of `oarlock repo`."""
