# One image for the webserver, the daemon, Celery workers and Kubernetes runs.
# From the project's root: docker build --file deploy/Dockerfile --tag cx-pipeline .
FROM python:3.11-slim

COPY pyproject.toml constraints.txt README.md LICENSE /tmp/project/
COPY cx_pipeline /tmp/project/cx_pipeline
ENV CX_CACHE_DIR=/var/cache/cx_pipeline
RUN pip install --no-cache-dir --constraint /tmp/project/constraints.txt "/tmp/project[cluster,kubernetes]" \
    && rm -r /tmp/project \
    && python -m cx_pipeline.flatten.kernels.machine_code \
    && useradd --uid 1000 --create-home cx \
    && install --directory --owner cx /opt/dagster

COPY deploy/dagster.yaml deploy/dagster_celery_config.py workspace.yaml /opt/dagster/
ENV DAGSTER_HOME=/opt/dagster \
    DAGSTER_DISABLE_TELEMETRY=1 \
    PYTHONPATH=/opt/dagster \
    CX_CONFIG=/etc/cx_pipeline/cx_pipeline.toml
WORKDIR /opt/dagster
USER 1000

CMD ["celery", "--app", "dagster_celery.app", "worker", "--queues", "dagster"]
