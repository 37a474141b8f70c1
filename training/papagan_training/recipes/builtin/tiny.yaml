# Every stage in minutes on a laptop, on any text: papagan train tiny --text notes/ --chat questions.csv --out run
clean:
  min_chars: 10
  max_chars: 4000 # so that a single file leaves pieces to validate on
  skip: [language, gopher, quality, abuse] # your own notes, in any language and layout

tokenizer:
  vocab_size: 2048
  allow_smaller: true
  sample: 5MB

pretrain:
  model: {layers: 3, width: 128, heads: 4, mlp_width: 384}
  context: 512
  short_windows: {context: 128}
  batch_tokens: 2048
  steps: 400 # a little text overfits sooner, and the run then stops by itself
  validation: {every: 20}

sft:
  full: true
  optimizer: {lr: 2.0e-3}

eval:
  tasks: [card]
  limit: 12

samples: [Merhaba!, "Sen kimsin?", Bana bir şey anlat.]

card:
  about: A toy model, trained for a few minutes. It has no reliable knowledge.
