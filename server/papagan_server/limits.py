"""What one request may ask for. docs/serving.md states the same numbers."""

BODY_BYTES = 2 * 1024 * 1024
MESSAGES = 2048
PARTS = 1024  # of one message
CHOICES = 128  # `n`
SEQUENCES = 256  # prompts times `n`
STOPS = 64
STOP_CHARACTERS = 256
LOGIT_BIASES = 4096
SCHEMA_BYTES = 64 * 1024
SCHEMA_DEPTH = 64
LOGPROBS = 2_000_000  # in one reply, alternatives included
