- id: tgc-lint
  name: tgc lint
  description: Check ONNX models for faults, without running them.
  entry: tgc lint
  language: node
  files: (?i)\.onnx$
  require_serial: true
