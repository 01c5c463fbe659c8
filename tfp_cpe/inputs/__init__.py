"""From the user's data to checked examples, in memory or streamed."""
