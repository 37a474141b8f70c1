"""Messages, and how a model reads them."""
