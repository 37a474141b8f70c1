"""Training, extending and comparing tokenizers: `papagan tokenizer`."""
