# Polyglot-Ko 5.8B: the 1.3B's text, tokenizer and evaluation, with its own shape and schedule.
extends: polyglot-ko-1.3b

pretrain:
  preset: polyglot-ko-5.8b
