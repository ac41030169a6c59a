# A whole Stepwell deployment on one host. docs/operations/deploying.md explains it.
#
#   make .env
#   docker compose up --build --scale worker=3
#
# The profile `replicated` adds two replicas and three Sentinels: see docs/operations/failover.md.

name: stepwell

x-environment: &environment
  STEPWELL_REDIS_URL: ${REDIS_URL:-redis://:${REDIS_PASSWORD:?run make .env}@redis:6379/0}
  STEPWELL_HISTORY_URL: ${HISTORY_URL:-postgresql://stepwell:${POSTGRES_PASSWORD:?run make .env}@postgres:5432/stepwell}
  STEPWELL_HOT_RETENTION: ${HOT_RETENTION:-3600}

x-stepwell: &stepwell
  build:
    context: .
    dockerfile: workers/Dockerfile
    args:
      EXTRAS: postgres,${EXTRAS:-server}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  environment: *environment
  volumes:
    - type: bind
      source: ${PROJECT:-./examples/support_desk}
      target: /project
      read_only: true
  depends_on:
    redis:
      condition: service_healthy
    sentinel-1:
      condition: service_healthy
      required: false

# Replicas and Sentinels keep their roles in a file of their own, which FIRST_CONFIG only begins.
x-replicated: &replicated
  profiles: [replicated]
  image: redis:7.4-alpine
  user: redis
  restart: unless-stopped
  depends_on:
    redis:
      condition: service_healthy

x-replica: &replica
  <<: *replicated
  command:
    - sh
    - -c
    - test -f own.conf || echo "$$FIRST_CONFIG" > own.conf;
      exec redis-server own.conf --replica-announce-ip "$$NAME"

x-replica-environment: &replica-environment
  FIRST_CONFIG: |
    include /etc/redis/redis.conf
    port 6379
    requirepass ${REDIS_PASSWORD:?run make .env}
    masterauth ${REDIS_PASSWORD:?run make .env}
    replicaof redis 6379

x-sentinel: &sentinel
  <<: *replicated
  command:
    - sh
    - -c
    - test -f own.conf || echo "$$FIRST_CONFIG" > own.conf;
      exec redis-server own.conf --sentinel
  environment:
    REDISCLI_AUTH: ${REDIS_PASSWORD:?run make .env}
    FIRST_CONFIG: |
      port 26379
      requirepass ${REDIS_PASSWORD:?run make .env}
      sentinel resolve-hostnames yes
      sentinel announce-hostnames yes
      sentinel monitor stepwell redis 6379 2
      sentinel auth-pass stepwell ${REDIS_PASSWORD:?run make .env}
      sentinel down-after-milliseconds stepwell 3000
      sentinel failover-timeout stepwell 30000
  # A Sentinel stands still while it looks up the name of a container that has stopped.
  dns_opt: ["timeout:1", "attempts:1"]
  healthcheck:
    test: [CMD, redis-cli, -e, -p, "26379", ping]
    interval: 2s

services:
  # No port is published: only the services below can reach it.
  redis:
    image: redis:7.4-alpine
    command:
      - redis-server
      - /etc/redis/redis.conf
      - --requirepass
      - ${REDIS_PASSWORD:?run make .env}
      # For when Sentinels make it a replica.
      - --masterauth
      - ${REDIS_PASSWORD:?run make .env}
      - --replica-announce-ip
      - redis
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run make .env}
    volumes:
      - ./broker/redis.conf:/etc/redis/redis.conf:ro
      - redis-data:/data
    healthcheck:
      # -e, or redis-cli exits 0 on an error such as "still loading".
      test: [CMD, redis-cli, -e, ping]
      interval: 2s
      start_period: 2m

  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: stepwell
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make .env}
    volumes:
      - postgres-data:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that first sets it up listens on its socket alone.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, stepwell]
      interval: 2s
      start_period: 2m

  # It runs once. Nothing waits for it: until the tables are there, finished runs stay in Redis.
  migrate:
    <<: *stepwell
    command: [stepwell, history, migrate]
    restart: on-failure
    depends_on:
      postgres:
        condition: service_healthy

  replica-1:
    <<: *replica
    environment:
      <<: *replica-environment
      NAME: replica-1
    volumes:
      - ./broker/redis.conf:/etc/redis/redis.conf:ro
      - replica-1-data:/data

  replica-2:
    <<: *replica
    environment:
      <<: *replica-environment
      NAME: replica-2
    volumes:
      - ./broker/redis.conf:/etc/redis/redis.conf:ro
      - replica-2-data:/data

  sentinel-1:
    <<: *sentinel
    volumes: ["sentinel-1-data:/data"]

  sentinel-2:
    <<: *sentinel
    volumes: ["sentinel-2-data:/data"]

  sentinel-3:
    <<: *sentinel
    volumes: ["sentinel-3-data:/data"]

  dispatcher:
    <<: *stepwell
    command: [stepwell, dispatcher]

  worker:
    <<: *stepwell
    command: [stepwell, worker]
    # Only workers get the providers' keys, from the project's own .env.
    env_file:
      - path: ${PROJECT:-./examples/support_desk}/.env
        required: false
    # Longer than a model call may take, so that running steps finish.
    stop_grace_period: 150s

  flower:
    <<: *stepwell
    command: [stepwell, flower, --host, 0.0.0.0, --port, "5555"]
    environment:
      <<: *environment
      FLOWER_BASIC_AUTH: admin:${FLOWER_PASSWORD:?run make .env}
    ports: ["127.0.0.1:5555:5555"]

  server:
    <<: *stepwell
    command: [stepwell, serve, --host, 0.0.0.0, --port, "8000", --flower-url, "http://localhost:5555/"]
    environment:
      <<: *environment
      STEPWELL_SERVER__TOKEN: ${SERVER_TOKEN:?run make .env}
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/healthz")
      interval: 10s

volumes:
  postgres-data:
  redis-data:
  replica-1-data:
  replica-2-data:
  sentinel-1-data:
  sentinel-2-data:
  sentinel-3-data:
