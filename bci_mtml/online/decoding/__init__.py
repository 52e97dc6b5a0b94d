"""From samples to decisions and commands. Nothing here reads or writes a device or a file."""
