# yaml-language-server: $schema=../docs/schemas/config.json
# A language model for swift-transformers and for ExecuTorch's TextLLMRunner.
name: writer
source: {huggingface: distilbert/distilgpt2}
task: {name: text-generation, context: 128}
targets: [coreml, executorch]
