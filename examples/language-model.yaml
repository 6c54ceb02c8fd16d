# yaml-language-server: $schema=../docs/schemas/config.json
# A causal language model that keeps its keys and values as state.
name: writer
source:
  huggingface: distilbert/distilgpt2
  kv_cache: 64
inputs:
  input_ids: {shape: [1, "1..16"]}
targets:
  - {format: coreml}
  - {format: executorch}
