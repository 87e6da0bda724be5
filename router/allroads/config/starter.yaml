# allroads configuration. `allroads check` validates it and probes the models.
# ${NAME} reads an environment variable, and ${NAME:-text} gives it a default.

models:
  small:
    model: llama3.1:8b
    base_url: http://127.0.0.1:11434/v1   # Ollama here; any OpenAI-compatible server will do
    context_tokens: 4096                  # Ollama's default under 24 GB of VRAM; it cuts longer prompts silently
    # api_key: ${SMALL_API_KEY}
    # price: {input: 0.05, output: 0.08}  # USD a million tokens; without it, costs show as unknown
  large:
    model: llama3.3:70b
    base_url: http://127.0.0.1:11434/v1
    context_tokens: 4096                  # raise both to the CONTEXT that `ollama ps` shows

  # A hosted provider takes litellm's provider/model, and no base_url:
  # large:
  #   model: groq/llama-3.3-70b-versatile
  #   api_key: ${GROQ_API_KEY}

  # A Hugging Face model can run in this process, with the "local" extra:
  # small:
  #   model: local/HuggingFaceTB/SmolLM2-360M-Instruct

routes:
  auto:                         # the `model` that clients send
    sample: small               # or a list: a pool, taken in turn
    escalate_to: large          # or a list: the next is tried when one fails
    policy:                     # or a name, such as balanced or paper-cascade, or a file from `allroads tune`
      samples: {min: 2, max: 4}
      escalate: {below: 0.75}   # or {lowest_percent: 15}
      # reflect: {below: 0.9}   # the small model reviews its own answer
    # promise: {max_worse_percent: 5}   # tunes itself to keep worse replies under 5%; needs prices
    # audit_percent: 5          # also ask the large model on 5% of requests, to measure agreement
    # budget: {usd: 20, per: day}

# default_route: auto           # serves any other model name, such as gpt-4o

# server:
#   api_keys: ["${ALLROADS_API_KEY}"]   # keys that clients must present
#   admin_key: ${ALLROADS_ADMIN_KEY}    # for the dashboard

# log: {text: true}             # keep prompts and replies, to draw their graphs and to tune from audits

state: sqlite:///allroads.db    # or redis://127.0.0.1:6379, shared by replicas
