"""The workers' Celery settings. dagster-celery imports this module by name, so its folder goes on PYTHONPATH.

Import nothing of cx_pipeline here: runs are forked from this process, and deltalake does not survive a fork once used.
"""

import os

broker_url = result_backend = os.environ["DAGSTER_REDIS_URL"]

# One run already uses every core.
worker_concurrency = 1
# A busy worker must not reserve a run that an idle one could start.
worker_prefetch_multiplier = 1
worker_disable_prefetch = True
# In KiB. A process that a large hour has grown is replaced after that run.
worker_max_memory_per_child = 2 << 20
