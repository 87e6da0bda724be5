# Two models that run in this process, for trying `record` and `eval` without a server or a key.
models:
  small:
    model: local/HuggingFaceTB/SmolLM2-360M-Instruct
  large:
    model: local/HuggingFaceTB/SmolLM2-1.7B-Instruct
routes:
  auto:
    sample: small
    escalate_to: large
