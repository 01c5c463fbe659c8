"""What a careful user would train in place of a posterior. None of it depends on the prior."""
