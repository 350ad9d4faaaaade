"""`oarlock sandbox test` runs these checks. They touch only files and listeners of their own."""
