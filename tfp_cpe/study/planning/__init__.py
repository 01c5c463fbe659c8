"""From a command's arguments to a checked plan, before any training."""
