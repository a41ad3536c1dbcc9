# Values for Dagster's Helm chart: a Kubernetes Job for each run, without Celery or Redis. See docs/deployment.md.
telemetry:
  enabled: false

# Plain postgresql:// asks SQLAlchemy for psycopg 3, and the image has psycopg2.
postgresql:
  postgresqlScheme: postgresql+psycopg2

dagster-user-deployments:
  enabled: true
  deployments:
    - name: cx-pipeline
      image: {repository: registry.example.com/cx-pipeline, tag: "0.1.0", pullPolicy: IfNotPresent}
      dagsterApiGrpcArgs: [--module-name, cx_pipeline.definitions]
      port: 3030
      # Runs get the settings and the credentials below too.
      includeConfigInLaunchedRuns: {enabled: true}
      envSecrets:
        - name: cx-pipeline-aws
      volumes:
        - name: settings
          configMap: {name: cx-pipeline-settings}
      volumeMounts:
        - {name: settings, mountPath: /etc/cx_pipeline}

runLauncher:
  type: K8sRunLauncher
  config:
    k8sRunLauncher:
      resources:
        requests: {cpu: "2", memory: 4Gi}
        limits: {memory: 4Gi}

dagsterDaemon:
  runCoordinator:
    enabled: true
    type: QueuedRunCoordinator
    config:
      queuedRunCoordinator:
        maxConcurrentRuns: 8
        tagConcurrencyLimits:
          - key: dagster/partition
            value: {applyLimitPerUniqueValue: true}
            limit: 1
  runMonitoring:
    enabled: true
  runRetries:
    enabled: true
    maxRetries: 2
    retryOnAssetOrOpFailure: false
