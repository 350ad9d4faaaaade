"""This package finds, records, shows and undoes changes to a folder of files."""
