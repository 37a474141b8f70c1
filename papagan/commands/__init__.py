"""The commands that need neither the server nor the training package."""
