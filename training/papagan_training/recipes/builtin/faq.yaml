# A small chat model that knows your sheet: papagan train faq --chat questions.csv --out run
base: HuggingFaceTB/SmolLM2-135M-Instruct

card:
  about: Tuned to answer the questions of one sheet.
