"""Training tokenizers and comparing them: `papagan tokenizer`."""
