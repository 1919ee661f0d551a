"""From a split's examples to each step's padded images and boxes."""
