# What `make run` serves. It needs no key and no other server: two tiny models run in this process.
# They show the proxy working, and are often wrong. Swap in real ones from the examples below.

models:
  small:
    model: local/HuggingFaceTB/SmolLM2-360M-Instruct
    params: {max_tokens: 96}              # a sample that rambles on is cut, and has no answer
  large:                                  # a download of 3.4 GB, loaded at the first escalation
    model: local/HuggingFaceTB/SmolLM2-1.7B-Instruct
    params: {max_tokens: 256, temperature: 0}

  # Ollama, which cuts a longer prompt silently. Set context_tokens to the CONTEXT that `ollama ps` shows:
  # small: {model: "llama3.1:8b", base_url: "http://127.0.0.1:11434/v1", context_tokens: 4096}
  # large: {model: "llama3.3:70b", base_url: "http://127.0.0.1:11434/v1", context_tokens: 4096}

  # vLLM, with the paper's models:
  # small: {model: meta-llama/Llama-3.1-8B-Instruct, base_url: "http://127.0.0.1:8001/v1", native_n: true}
  # large: {model: meta-llama/Meta-Llama-3-70B-Instruct, base_url: "http://127.0.0.1:8002/v1"}

  # A hosted provider, by litellm's name for it:
  # small: {model: groq/llama-3.1-8b-instant, api_key: "${GROQ_API_KEY}"}
  # large: {model: groq/llama-3.3-70b-versatile, api_key: "${GROQ_API_KEY}"}

routes:
  auto:                                   # the `model` that clients send
    sample: small
    escalate_to: large
    policy:
      samples: {min: 3, max: 3}           # one wave, since each takes seconds on a CPU
      escalate: {below: 0.75}             # the large model answers
  balanced:
    sample: small
    escalate_to: large
    policy: balanced
  paper-cascade:                          # the paper's recipes take minutes a question on a CPU
    sample: small
    escalate_to: large
    policy: paper-cascade
  paper-reflection:
    sample: small
    policy: paper-reflection

default_route: auto                       # serves any other model name, such as gpt-4o
limits: {timeout_seconds: 1200}           # a CPU is slow
log: {text: true}                         # lets the dashboard draw each decision's graph
state: sqlite:///allroads.db
