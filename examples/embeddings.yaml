# yaml-language-server: $schema=../docs/schemas/config.json
# A text goes in and its embedding comes out, from a model of the Hugging Face hub with int8 weights.
name: embeddings
version: 1
source:
  huggingface: sentence-transformers/all-MiniLM-L6-v2
task: sentence-similarity
inputs:
  input_ids: {shape: [1, 128]}
targets:
  - {format: coreml, min_os: ios17, compression: int8}
  - {format: executorch, backend: xnnpack, compression: int8}
gates:
  max_size: 25 MB
