# A team's Allclose. docs/deployment.md says what goes in docker/.env, and how to add runners on other machines.
name: allclose

x-tracker: &tracker
  build: { context: .., dockerfile: docker/server.Dockerfile }
  init: true
  restart: unless-stopped
  volumes: ["tracker:/data"]
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }
  environment:
    DATABASE_URL: postgresql://allclose:${POSTGRES_PASSWORD:?}@postgres/allclose
    REDIS_URL: redis://:${REDIS_PASSWORD:?}@redis/0
    ALLCLOSE_URL: ${ALLCLOSE_URL:-http://localhost:8000}
    ALLCLOSE_HOSTS: server,${ALLCLOSE_HOSTS:-}
    ALLCLOSE_PROXY: ${ALLCLOSE_PROXY:-}
    ALLCLOSE_HSTS_SECONDS: ${ALLCLOSE_HSTS_SECONDS:-}
    ALLCLOSE_SECRET_KEY: ${ALLCLOSE_SECRET_KEY:-}
    ALLCLOSE_KEEP_DAYS: ${ALLCLOSE_KEEP_DAYS:-}
    ALLCLOSE_STORE: ${ALLCLOSE_STORE:-/data/store} # in the volume that the server and the scheduler share
    ALLCLOSE_S3_ENDPOINT: ${ALLCLOSE_S3_ENDPOINT:-}
    ALLCLOSE_S3_REGION: ${ALLCLOSE_S3_REGION:-}
    ALLCLOSE_S3_ACCESS_KEY: ${ALLCLOSE_S3_ACCESS_KEY:-}
    ALLCLOSE_S3_SECRET_KEY: ${ALLCLOSE_S3_SECRET_KEY:-}
    ALLCLOSE_LEASE_SECONDS: ${ALLCLOSE_LEASE_SECONDS:-}
    ALLCLOSE_GITHUB_TOKEN: ${ALLCLOSE_GITHUB_TOKEN:-}
    ALLCLOSE_GITHUB_APP_ID: ${ALLCLOSE_GITHUB_APP_ID:-}
    ALLCLOSE_GITHUB_APP_KEY: ${ALLCLOSE_GITHUB_APP_KEY:-}
    ALLCLOSE_GITHUB_API: ${ALLCLOSE_GITHUB_API:-}
    ALLCLOSE_GITHUB_API_VERSION: ${ALLCLOSE_GITHUB_API_VERSION:-}
    ALLCLOSE_GITHUB_WEBHOOK_SECRET: ${ALLCLOSE_GITHUB_WEBHOOK_SECRET:-}
    SSL_CERT_FILE: ${SSL_CERT_FILE:-}
    UV_DEFAULT_INDEX: ${UV_DEFAULT_INDEX:-}

x-runner: &runner
  init: true
  restart: unless-stopped
  depends_on: [server]
  environment:
    REDIS_URL: redis://:${REDIS_PASSWORD:?}@redis/0
    ALLCLOSE_URL: http://server:8000
    ALLCLOSE_RUNNER_TOKEN: ${ALLCLOSE_RUNNER_TOKEN:-}
    ALLCLOSE_CACHE_GB: ${ALLCLOSE_CACHE_GB:-}
    ALLCLOSE_MEMORY_GB: ${ALLCLOSE_MEMORY_GB:-}
    ALLCLOSE_FILE_GB: ${ALLCLOSE_FILE_GB:-}
    ALLCLOSE_BUILD_HOURS: ${ALLCLOSE_BUILD_HOURS:-}
    ALLCLOSE_PROBE: ${ALLCLOSE_PROBE:-}
    SSL_CERT_FILE: ${SSL_CERT_FILE:-}
    UV_DEFAULT_INDEX: ${UV_DEFAULT_INDEX:-}

services:
  server:
    <<: *tracker
    command: [serve, --no-scheduler, --host, 0.0.0.0, --port, "8000", --processes, "4"]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 15s

  scheduler:
    <<: *tracker
    command: [scheduler]
    cpu_shares: 128 # when cores are short, pages come first

  postgres:
    image: postgres:17
    restart: unless-stopped
    volumes: ["postgres:/var/lib/postgresql/data"]
    environment:
      POSTGRES_USER: allclose
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, allclose]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    restart: unless-stopped
    volumes: ["redis:/data"]
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction, --requirepass, "${REDIS_PASSWORD:?}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30

  runner-rocm:
    <<: *runner
    profiles: [rocm]
    build: { context: .., dockerfile: docker/runner-rocm.Dockerfile }
    command: [runner, --name, rocm, "${ROCM_ENVIRONMENT:-}"]
    volumes: ["rocm-builds:/data"]
    devices: [/dev/kfd, /dev/dri]
    group_add: [video, "${RENDER_GROUP_ID:-110}"]

  runner-cuda:
    <<: *runner
    profiles: [cuda]
    build: { context: .., dockerfile: docker/runner-cuda.Dockerfile }
    command: [runner, --name, cuda, "${CUDA_ENVIRONMENT:-}"]
    volumes: ["cuda-builds:/data"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

volumes:
  tracker:
  postgres:
  redis:
  rocm-builds:
  cuda-builds:
