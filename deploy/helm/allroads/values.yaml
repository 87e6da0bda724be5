image:
  # Build deploy/Dockerfile and push it to your registry: no image is published.
  repository: allroads
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# More than one needs `state: redis://...` in the config.
replicas: 1
# Processes in each pod. Each can use one core.
workers: 1

# The text of config.yaml: --set-file config=config.yaml. A change reloads without a restart.
config: |
  models:
    small:
      model: meta-llama/Llama-3.1-8B-Instruct
      base_url: http://vllm-small:8000/v1
    large:
      model: meta-llama/Meta-Llama-3-70B-Instruct
      base_url: http://vllm-large:8000/v1
  routes:
    auto:
      sample: small
      escalate_to: large
  server:
    api_keys: ["${ALLROADS_API_KEY}"]
    admin_key: ${ALLROADS_ADMIN_KEY}

# Files beside config.yaml, by name: --set-file 'files.tuned\.yaml=tuned.yaml'
files: {}

# The config's ${VARIABLES} are the keys of this Secret, which you create.
existingSecret: allroads-keys
# Or list them here, and the chart makes a Secret in its place.
secrets: {}

# The volume for SQLite, which holds feedback, budgets and the log. It outlives `helm uninstall`.
# None is made where the config names Redis. Switch it off where only the Secret does.
persistence:
  enabled: true
  size: 4Gi
  # Empty means the cluster's default.
  storageClass: ""
# A PersistentVolumeClaim of your own, in place of that one.
existingClaim: ""

service:
  type: ClusterIP
  port: 8000

resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 1Gi}

# Longer than server.drain_seconds plus 5 seconds for the Service to stop sending requests.
terminationGracePeriodSeconds: 50

# Where keys are set, /metrics needs the admin key: give the scrape job that as its bearer token.
podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "8000"
nodeSelector: {}
tolerations: []
affinity: {}
