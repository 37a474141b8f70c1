"""The Gradio demo: a client of the HTTP API."""
