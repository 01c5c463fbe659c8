"""All that touches Keras's private names, XLA, devices or TensorFlow's noise."""
