# The run of the Papağan 1.3B model card. The card does not give the values marked "ours".
model: {family: llama, layers: 24, width: 2048, heads: 16, mlp_width: 5504, tied: true}
context: 2048
batch_tokens: 65536 # the card's 1 B tokens in 15,000 steps, to the nearest 32 sequences
steps: 15000
optimizer:
  name: adamw # ours
  lr: 3.0e-4 # ours
  betas: [0.9, 0.95] # ours
  weight_decay: 0.1 # ours
  clip: 1.0 # ours
schedule:
  name: cosine # ours
  warmup: 500
  floor: 0.1 # ours
validation:
  every: 500 # ours
