# A whole Stepwell deployment on one host. docs/operations/deploying.md explains it.
#
#   make .env
#   docker compose up --build --scale worker=3

name: stepwell

x-environment: &environment
  STEPWELL_REDIS_URL: redis://:${REDIS_PASSWORD:?run make .env}@redis:6379/0

x-stepwell: &stepwell
  build:
    context: .
    dockerfile: workers/Dockerfile
    args:
      EXTRAS: ${EXTRAS:-server}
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

services:
  # No port is published: only the services below can reach it.
  redis:
    image: redis:7.4-alpine
    command:
      - redis-server
      - /etc/redis/redis.conf
      - --requirepass
      - ${REDIS_PASSWORD:?run make .env}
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
  redis-data:
