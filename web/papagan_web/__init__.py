"""The Gradio demo. It knows the model only through the HTTP API."""

from papagan_web.app import mount

__all__ = ["mount"]
