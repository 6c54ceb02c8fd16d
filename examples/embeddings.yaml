# yaml-language-server: $schema=../docs/schemas/config.json
# A text encoder from the Hugging Face hub, with int8 weights.
name: embeddings
version: 1
source:
  huggingface: sentence-transformers/all-MiniLM-L6-v2
inputs:
  input_ids: {shape: [1, 128], dtype: int64}
  attention_mask: {shape: [1, 128], dtype: int64}
samples: sentences.txt
targets:
  - {format: coreml, min_os: ios17, compression: int8}
  - {format: executorch, backend: xnnpack, compression: int8}
gates:
  min_psnr_db: 30
  max_size: 25 MB
