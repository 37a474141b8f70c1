# The published runs. Their shapes are in papagan.model.config. The publications do not give the values marked "ours".
papagan-1.3b:
  context: 2048
  batch_tokens: 65536 # the card's 1 B tokens in 15,000 steps, to the nearest 32 sequences
  steps: 15000
  optimizer: {name: adamw, lr: 3.0e-4} # ours
  schedule: {name: cosine, warmup: 500, floor: 0.1} # ours, but for the warm-up
  validation: {every: 500} # ours

polyglot-ko-1.3b: &polyglot
  model: {pad_vocabulary_to: 128}
  context: 2048
  batch_tokens: 2097152 # 1024 sequences
  steps: 102000
  optimizer: {name: adamw, lr: 2.0e-4} # ours
  schedule: {name: cosine, warmup: 0.01, floor: 0.1} # ours
  validation: {every: 1000} # ours

polyglot-ko-3.8b:
  <<: *polyglot
  steps: 105000
  optimizer: {name: adamw, lr: 1.6e-4} # ours

polyglot-ko-5.8b:
  <<: *polyglot
  batch_tokens: 524288 # 256 sequences
  steps: 320000
  optimizer: {name: adamw, lr: 1.2e-4} # ours
