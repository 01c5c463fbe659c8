"""Every experiment of the two papers."""
