# One machine. deploy/ has the set-up for several.
telemetry:
  enabled: false
nux:
  enabled: false

concurrency:
  runs:
    max_concurrent_runs: 2
    # One run for an hour at a time. That only saves work: the commit keeps an hour right whatever runs beside it.
    tag_concurrency_limits:
      - key: dagster/partition
        value: {applyLimitPerUniqueValue: true}
        limit: 1

# There is no time limit. The sensor dead_runs ends a run that was killed, and frees its slot.
run_monitoring:
  enabled: true

# For crashes. The sensors try a failed hour again, with back-off.
run_retries:
  enabled: true
  max_retries: 2
  retry_on_asset_or_op_failure: false

retention:
  sensor:
    purge_after_days: {skipped: 2, failure: 30, success: 30}
