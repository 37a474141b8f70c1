# Polyglot-Ko 1.3B. Its corpus is private, so name yours with --text. It is a base model unless you add --chat.
clean:
  lang: ko
  decontaminate:
    - hf:skt/kobest_v1,config=boolq,split=test
    - hf:skt/kobest_v1,config=copa,split=test
    - hf:skt/kobest_v1,config=hellaswag,split=test
    - hf:skt/kobest_v1,config=sentineg,split=test
    - hf:skt/kobest_v1,config=wic,split=test

tokenizer:
  style: polyglot # byte-level BPE on morphemes
  vocab_size: 30000 # and three masks

pack:
  validation: 0.001 # ours

pretrain:
  preset: polyglot-ko-1.3b

eval:
  tasks: [kobest] # at 0, 5, 10 and 50 shots

samples: [대한민국의 수도는, 오늘 아침에는 날씨가, 인공지능 기술은]

export:
  model: {dtype: bfloat16}

card:
  language: ko
