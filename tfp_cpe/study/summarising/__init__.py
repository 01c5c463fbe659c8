"""From the results of each command's fits to the rows of its table and the records of its summary."""
