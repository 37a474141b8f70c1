# The run of the Papağan 1.3B model card, which does not give the values marked "ours".
# For the 25 B tokens that this size deserves: --set pretrain.tokens=25e9
text:
  - hf:allenai/c4,config=tr,size=25GB
  - hf:HuggingFaceFW/fineweb-2,config=tur_Latn,size=25GB
  - hf:wikimedia/wikipedia,config=20231101.tr,size=1GB
chat: hf:CohereLabs/aya_dataset,language_code=tur # ours: the card's 4,000 examples are unpublished

clean:
  lang: tr
  decontaminate: ["hf:cambridgeltl/xcopa,config=tr,split=test"] # ours

tokenizer:
  style: papagan
  vocab_size: 32000

pack:
  validation: 0.001 # ours

pretrain:
  preset: papagan-1.3b

sft:
  epochs: 3
  lora: {rank: 16, targets: [q, k, v, o]}

eval:
  tasks: [card, turblimp, xcopa]

samples:
  - Merhaba, nasılsın?
  - Türkiye'nin başkenti neresidir?
  - Yapay zekâ nedir?
  - İstanbul hakkında kısa bir paragraf yaz.

export:
  gguf: [F16, Q4_K_M]

card:
  language: tr
  sources:
    - {name: mC4 (Turkish), origin: allenai/c4, license: ODC-By}
    - {name: FineWeb-2 (Turkish), origin: HuggingFaceFW/fineweb-2, license: ODC-By}
    - {name: Wikipedia (Turkish), origin: wikimedia/wikipedia, license: CC BY-SA and GFDL}
    - {name: Aya (Turkish rows), origin: CohereLabs/aya_dataset, license: Apache-2.0}

published_loss: {500: 6.5, 5000: 5.2, 10000: 4.9, 15000: 4.7}
