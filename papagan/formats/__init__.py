"""Model files: finding, reading and writing them."""
