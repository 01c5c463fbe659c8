"""From finished fits to a table and a summary."""
