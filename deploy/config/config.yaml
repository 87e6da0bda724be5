# The image's default config. Mount a folder on /etc/allroads to replace it.
models:
  small:
    model: ${SMALL_MODEL}
    base_url: ${SMALL_BASE_URL}
    api_key: ${SMALL_API_KEY:-}
    # price: {input: 0.05, output: 0.08}   # USD a million tokens, for savings and budgets
  large:
    model: ${LARGE_MODEL}
    base_url: ${LARGE_BASE_URL}
    api_key: ${LARGE_API_KEY:-}
    # price: {input: 0.59, output: 0.79}
routes:
  auto:
    sample: small
    escalate_to: large
server:
  api_keys: ["${ALLROADS_API_KEY}"]
  admin_key: ${ALLROADS_ADMIN_KEY}
state: ${ALLROADS_STATE:-sqlite:///allroads.db}
