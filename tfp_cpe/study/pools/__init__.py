"""Where fits run. A worker imports these modules before TensorFlow, so they must not import it themselves."""
