# The two models of sample-recording.jsonl. Their prices are EXAMPLES: nobody charges these for them.
# `eval` and `tune` read only the roles, the prices and the policy here, and run no model.
models:
  small:
    model: local/HuggingFaceTB/SmolLM2-360M-Instruct
    price: {input: 0.05, output: 0.08}    # USD a million tokens
  large:
    model: local/HuggingFaceTB/SmolLM2-1.7B-Instruct
    price: {input: 0.59, output: 0.79}
    params: {temperature: 0}

routes:
  recorded-at-example-prices:
    sample: small
    escalate_to: large
    policy:                               # two samples, and the large model answers unless they agree
      temperature: 0.6
      samples: {min: 2, max: 2}
      escalate: {below: 1}
    audit_percent: 20                     # so that the dashboard can say how often a reply was worse

default_route: recorded-at-example-prices
limits: {timeout_seconds: 1200}           # for recording again on a CPU
log: {text: true}
