# Polyglot-Ko 3.8B. The values marked "ours" are not from its report or model card.
model: {family: gpt_neox, layers: 32, width: 3072, heads: 24, rotary_fraction: 0.5, tied: false, pad_vocabulary_to: 128}
context: 2048
batch_tokens: 2097152 # 1024 sequences
steps: 105000
optimizer:
  name: adamw # ours
  lr: 1.6e-4 # ours
  betas: [0.9, 0.95] # ours
  weight_decay: 0.1 # ours
  clip: 1.0 # ours
schedule:
  name: cosine # ours
  warmup: 0.01 # ours
  floor: 0.1 # ours
validation:
  every: 1000 # ours
