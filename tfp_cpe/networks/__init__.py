"""Plain Keras models: copying them, saving them, and finding out what they do."""
