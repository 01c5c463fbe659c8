"""Running, resuming and measuring the fits of a plan."""
