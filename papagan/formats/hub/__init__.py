"""Models on the Hugging Face hub: their names, fetching them, and the cache that holds them."""
