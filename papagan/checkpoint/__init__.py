"""Models on disk: finding them, reading them and writing them."""
