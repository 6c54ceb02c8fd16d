# yaml-language-server: $schema=../../docs/schemas/config.json
# A model of your own, with complex numbers and an inverse STFT, which neither format has.
name: vocoder
source:
  python: vocoder.py:build
inputs:
  mel: {shape: [1, 100, 94], dtype: float32}
targets:
  - {format: coreml}
  - {format: executorch}
gates:
  min_psnr_db: 40
