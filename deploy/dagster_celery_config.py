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

# A step of a large hour whose worker has vanished goes to another worker after this many seconds. So does one that
# takes longer, which only wastes work.
task_annotations = {"execute_plan": {"acks_late": True, "reject_on_worker_lost": True}}
broker_transport_options = {"visibility_timeout": int(os.environ.get("CX_WORKER_TIMEOUT", "300"))}
