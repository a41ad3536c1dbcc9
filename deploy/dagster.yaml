# Several machines. The webserver, the daemon and every worker read this same file from their own DAGSTER_HOME.
telemetry:
  enabled: false
nux:
  enabled: false

storage:
  postgres:
    # postgresql+psycopg2://user:password@host/database. Plain postgresql:// asks for a driver that is not installed.
    postgres_url: {env: DAGSTER_POSTGRES_URL}

run_launcher:
  module: dagster_celery.launcher
  class: CeleryRunLauncher
  config:
    broker: {env: DAGSTER_REDIS_URL}
    # Run monitoring reads each task's state from here, which the default backend cannot tell it.
    backend: {env: DAGSTER_REDIS_URL}
    default_queue: dagster

concurrency:
  runs:
    # The number of workers. More would wait in Redis, where the present hour cannot overtake a backfill.
    max_concurrent_runs: 2
    tag_concurrency_limits:
      - key: dagster/partition
        value: {applyLimitPerUniqueValue: true}
        limit: 1

run_monitoring:
  enabled: true
  poll_interval_seconds: 10
  # There is no time limit. The sensor dead_runs ends the run of a worker that has vanished whole.
  # While a worker is down, a launched run waits for another to finish.
  start_timeout_seconds: 3600

# For crashes. The sensors try a failed hour again, with back-off.
run_retries:
  enabled: true
  max_retries: 2
  retry_on_asset_or_op_failure: false

retention:
  sensor:
    purge_after_days: {skipped: 2, failure: 30, success: 30}
