# Every part of the Celery set-up on one Docker host. See docs/deployment.md.
name: cx-pipeline

x-pipeline: &pipeline
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  environment:
    DAGSTER_POSTGRES_URL: postgresql+psycopg2://dagster:${POSTGRES_PASSWORD:?choose one of letters and digits}@postgres/dagster
    DAGSTER_REDIS_URL: redis://redis/0
    # Passed on where they are set.
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
    AWS_DEFAULT_REGION:
    AWS_ENDPOINT_URL:
  volumes:
    - type: bind
      source: ../cx_pipeline.toml
      target: /etc/cx_pipeline/cx_pipeline.toml
      read_only: true
      bind: {create_host_path: false}
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: dagster
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, dagster]
      interval: 5s

  redis:
    image: redis:8
    restart: unless-stopped

  webserver:
    <<: *pipeline
    command: [dagster-webserver, --host, 0.0.0.0, --workspace, workspace.yaml]
    # The UI has no login.
    ports: ["127.0.0.1:3000:3000"]

  daemon:
    <<: *pipeline
    command: [dagster-daemon, run, --workspace, workspace.yaml]

  worker:
    <<: *pipeline
    # Keep this equal to max_concurrent_runs in dagster.yaml.
    deploy: {replicas: 2}
    # A worker that is asked to stop finishes its run first.
    stop_grace_period: 10m

  # For the parts of a large hour, with executor = "celery" in [large_hours].
  part-worker:
    <<: *pipeline
    command: [celery, --app, dagster_celery.app, worker, --queues, parts]
    deploy: {replicas: 2}

volumes:
  postgres:
