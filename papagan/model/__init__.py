"""The one model definition that training and serving share."""

from papagan.model.transformer import Attend, Papagan, causal_attention

__all__ = ["Attend", "Papagan", "causal_attention"]
