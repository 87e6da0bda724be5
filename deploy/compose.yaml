# Two replicas on one Redis. Settings come from deploy/.env: see env.example.
name: allroads

x-replica: &replica
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    SMALL_MODEL: ${SMALL_MODEL:?set it in deploy/.env}
    SMALL_BASE_URL: ${SMALL_BASE_URL:?set it in deploy/.env}
    SMALL_API_KEY: ${SMALL_API_KEY:-}
    LARGE_MODEL: ${LARGE_MODEL:?set it in deploy/.env}
    LARGE_BASE_URL: ${LARGE_BASE_URL:?set it in deploy/.env}
    LARGE_API_KEY: ${LARGE_API_KEY:-}
    ALLROADS_API_KEY: ${ALLROADS_API_KEY:?set it in deploy/.env}
    ALLROADS_ADMIN_KEY: ${ALLROADS_ADMIN_KEY:?set it in deploy/.env}
    ALLROADS_STATE: redis://:${REDIS_PASSWORD:?set it in deploy/.env}@redis:6379/0
  # The folder, since a mounted file goes stale when an editor replaces it.
  volumes: ["./config:/etc/allroads:ro"]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Longer than server.drain_seconds.
  stop_grace_period: 45s
  restart: unless-stopped
  depends_on: [redis]

services:
  allroads-1:
    <<: *replica
    ports: ["127.0.0.1:8000:8000"]
  allroads-2:
    <<: *replica
    ports: ["127.0.0.1:8001:8000"]
  redis:
    image: redis:7.2-alpine
    command:
      - redis-server
      - --requirepass
      - ${REDIS_PASSWORD}
      # Acknowledged feedback then survives a crash. allroads writes in batches, so this costs little.
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory
      - 512mb
      - --maxmemory-policy
      - noeviction
    volumes: ["redis:/data"]
    restart: unless-stopped

volumes:
  redis:
