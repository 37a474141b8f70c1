# The built-in model. `--data` is a folder with tr-text, tr-sft and tr-eval; docs/mini.md lists their origins.
# news-ntrex, ud-boun and ud-pud are left out whole, to measure on. Common Voice holds sentences of the novel, so the
# novel could not serve for that. Statutes and manuals are left out for their terms and their narrow language.
text:
  - $data/tr-text/book-d2l.jsonl.xz
  - $data/tr-text/common-voice.jsonl.xz
  - $data/tr-text/novel-kurk-mantolu-madonna.jsonl.xz
  - $data/tr-text/opensource-guide.jsonl.xz
  - $data/tr-text/storybooks.jsonl.xz
  - $data/tr-text/tatoeba.jsonl.xz
  - $data/tr-text/ud-kenet.jsonl.xz
  - $data/tr-text/wikipedia-articles.jsonl.xz
  - $data/tr-text/wikipedia-paragraphs.jsonl.xz
  - $data/tr-text/wikipedia-sentences-exams.jsonl.xz
  - $data/tr-text/wikipedia-sentences-ner.jsonl.xz
# The other sets in tr-sft answer questions of fact, which would teach a model this small to make facts up.
chat:
  - $here/mini-dialogues-model-written.jsonl
  - $data/tr-sft/chatterbot-sharegpt.json
  - $data/tr-sft/daily-dialogues.jsonl.xz
mask_chat: false # its numbers are invented

clean:
  lang: tr
  max_chars: 8000
  decontaminate:
    - $data/tr-eval/turblimp
    - $data/tr-eval/xcopa
    - $data/tr-text/news-ntrex.jsonl.xz
    - $data/tr-text/ud-boun.jsonl.xz
    - $data/tr-text/ud-pud.jsonl.xz

tokenizer:
  vocab_size: 4096
  sample: 6MB
  weights: &mix
    book-d2l: 0.25
    common-voice: 1.25
    novel-kurk-mantolu-madonna: 1.25
    storybooks: 1.25
    tatoeba: 0.35 # or every answer is about Tom
    ud-kenet: 1.25
    wikipedia-sentences-exams: 0.7

pretrain:
  model: {layers: 5, width: 192, heads: 4, mlp_width: 512}
  context: 1024
  short_windows: {context: 256, share: 0.92}
  batch_tokens: 4096
  steps: 3100
  weights: *mix
  optimizer: {name: muon, lr: 0.007}
  schedule: {name: wsd, warmup: 40, decay: 0.6}
  validation: {every: 310, patience: 0}
  validation_tokens: 40960
  micro_batch_tokens: 1024
  checkpoints: {minutes: 5}

sft:
  full: true # adapters are too little for a model this small to tell one question from another
  epochs: 3
  batch_size: 32
  max_length: 512
  replay: {windows: 2, context: 512, weights: *mix} # short windows would let it forget long texts
  optimizer: {name: muon, lr: 2.0e-3}
  schedule: {floor: 0}

eval:
  tasks: [perplexity, turblimp, xcopa]
  data: [$data/tr-eval]
  text: [$data/tr-text/news-ntrex.jsonl.xz, $data/tr-text/ud-boun.jsonl.xz, $data/tr-text/ud-pud.jsonl.xz]

samples:
  - Merhaba!
  - Selam, bugün nasılsın?
  - Sen kimsin?
  - Ay neden parlar?
  - Bana kısa bir masal anlat.
  - Akşam yemeğinde ne yapsak?
  - Teşekkürler, görüşürüz.

export:
  model: {dtype: float16}

card:
  about: >-
    The model built into Papağan: `papagan serve` with no name serves it. It is a demonstration. It greets, writes
    text that looks like Turkish, and stops; it has no reliable knowledge. Much of its text is under CC BY-SA, so the
    weights are shared alike.
  license: cc-by-sa-4.0
  language: tr
  sources:
    - name: book-d2l
      origin: '"Dive into Deep Learning" by Zhang, Lipton, Li and Smola, community translation, github.com/d2l-ai/d2l-tr'
      license: CC BY-SA 4.0
    - name: common-voice
      origin: sentences from Common Voice's contributors, SETimes and old fiction, github.com/mozilla/common-voice
      license: CC0
    - name: novel-kurk-mantolu-madonna
      origin: '"Kürk Mantolu Madonna" (1943) by Sabahattin Ali, github.com/hckaya/turkce_kulliyat'
      license: public domain in Turkey
    - name: opensource-guide
      origin: GitHub's Open Source Guides, community translation, github.com/github/opensource.guide
      license: CC BY 4.0
    - name: storybooks
      origin: African Storybook's authors and translators, github.com/global-asp/global-asp
      license: CC BY 4.0
    - name: tatoeba
      origin: Tatoeba's volunteers, by way of manythings.org and github.com/devcem/Statistical-Spinner
      license: CC BY 2.0 FR
    - name: ud-kenet
      origin: Starlang, github.com/UniversalDependencies/UD_Turkish-Kenet
      license: CC BY-SA 4.0
    - name: wikipedia-articles
      origin: Turkish Wikipedia's editors, github.com/kadiryonak/rag-wikipedia
      license: CC BY-SA
    - name: wikipedia-paragraphs
      origin: Turkish Wikipedia's editors, selected by Liu et al. (2021), github.com/cambridgeltl/AM2iCo
      license: CC BY-SA
    - name: wikipedia-sentences-exams
      origin: Turkish Wikipedia's editors, retrieved by Hardalov et al. (2020), github.com/mhardalov/exams-qa
      license: CC BY-SA 4.0
    - name: wikipedia-sentences-ner
      origin: Turkish Wikipedia's editors, github.com/turkish-nlp-suite/Turkish-Wiki-NER-Dataset
      license: CC BY-SA 4.0
    - name: chatterbot-sharegpt
      origin: the ChatterBot corpus's contributors, copyright 2017 Gunther Cox, github.com/gunthercox/chatterbot-corpus
      license: BSD-3-Clause
    - name: daily-dialogues
      origin: synthetic, model-assisted turns recombined by a program, github.com/3nesdeniz/turkish-daily-dialogues-5k
      license: CC BY 4.0
    - name: mini-dialogues-model-written
      origin: greetings and answers about the model and its limits, model-written for Papağan and combined by a program
      license: Apache-2.0
