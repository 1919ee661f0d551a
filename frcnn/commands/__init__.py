"""One module for each `frcnn` command. They import TensorFlow late, so that mistakes are reported at once."""
