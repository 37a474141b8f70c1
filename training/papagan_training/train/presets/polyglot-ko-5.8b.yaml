# Polyglot-Ko 5.8B. The values marked "ours" are not from its report or model card.
model: {family: gpt_neox, layers: 28, width: 4096, heads: 16, rotary_fraction: 0.25, tied: false, pad_vocabulary_to: 128}
context: 2048
batch_tokens: 524288 # 256 sequences
steps: 320000
optimizer:
  name: adamw # ours
  lr: 1.2e-4 # ours
  betas: [0.9, 0.95] # ours
  weight_decay: 0.1 # ours
  clip: 1.0 # ours
schedule:
  name: cosine # ours
  warmup: 0.01 # ours
  floor: 0.1 # ours
validation:
  every: 1000 # ours
