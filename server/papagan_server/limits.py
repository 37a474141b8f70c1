"""What one request may ask for. docs/serving.md states the same numbers."""

REQUEST_LINE_BYTES = 8 * 1024
HEAD_BYTES = 64 * 1024  # the request line and the headers
HEADERS = 128
PIPELINED = 64  # requests that wait on one connection
BODY_BYTES = 2 * 1024 * 1024
MESSAGES = 2048
PARTS = 1024  # of one message
TOOLS = 128
CHOICES = 128  # `n`
SEQUENCES = 256  # prompts times `n`
STOPS = 64
STOP_CHARACTERS = 256
LOGIT_BIASES = 4096
LOGPROBS = 2_000_000  # in one reply, alternatives included
TOKENIZED = 262_144  # tokens in one reply of /tokenize
ENCODED_TEXTS = 2048  # to embed or to rerank
STORED_BYTES = 32 * 1024 * 1024  # of responses, for each key
