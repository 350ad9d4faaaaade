"""Each module here declares a command, and is imported only when that is called."""
