name: lanework

x-lanework: &lanework
  build:
    context: ../..
    dockerfile: deploy/docker/Dockerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 35s # Running jobs get 25 s, and are then handed back.
  depends_on:
    redis:
      condition: service_healthy
  environment: &environment
    LANEWORK_APP: ${LANEWORK_APP:?name the module that holds your App}
    LANEWORK_REDIS_URL: redis://redis:6379/0
    LANEWORK_ALERT_URL: ${LANEWORK_ALERT_URL:-}

services:
  worker:
    <<: *lanework
    command: [lanework, worker]
    healthcheck:
      test: [CMD, python, -m, lanework.workers.probe, worker, ready]
      start_period: 5m

  scheduler:
    <<: *lanework
    command: [lanework, scheduler]
    healthcheck:
      test: [CMD, python, -m, lanework.workers.probe, scheduler, ready]
      start_period: 5m

  web:
    <<: *lanework
    command: [lanework, web, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *environment
      LANEWORK_WEB_PASSWORD: ${LANEWORK_WEB_PASSWORD:?choose a password for the web pages}
      LANEWORK_API_TOKEN: ${LANEWORK_API_TOKEN:-}
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      start_period: 30s

  redis:
    image: redis:7.4
    command: [redis-server, --appendonly, "yes", --maxmemory, 512mb, --maxmemory-policy, noeviction]
    restart: unless-stopped
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

volumes:
  redis:
