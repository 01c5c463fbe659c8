"""Files that survive a crash, and are safe to open. It needs no TensorFlow."""
