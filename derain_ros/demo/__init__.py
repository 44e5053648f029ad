"""A rendered drive, and the command that sends it through the node."""
