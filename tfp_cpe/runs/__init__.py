"""The run folder: its format, reading and writing. Needs no TensorFlow."""
