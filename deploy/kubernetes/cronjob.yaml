# The nightly re-index, on the cluster of cluster.yaml. Its report is in the pod's log.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cbir-reindex
data:
  reindex.toml: |
    index = "s3://photos/index"
    sources = ["s3://photos/raw"]
    scheduler = "tls://cbir-scheduler:8786"

    [vacuum]
    keep_days = 7
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: cbir-reindex
spec:
  schedule: "17 2 * * *"
  concurrencyPolicy: Forbid
  failedJobsHistoryLimit: 5
  jobTemplate:
    spec:
      backoffLimit: 2  # a retry keeps the finished partitions
      activeDeadlineSeconds: 72000
      template:
        metadata:
          labels: {cbir-client: "true"}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: job
              image: cbir-dist
              args: [cbir, job, /etc/cbir/reindex.toml]
              envFrom:
                - configMapRef: {name: cbir-dask}
                - secretRef: {name: cbir-s3}
              resources:
                requests: {cpu: 500m, memory: 2Gi}
                limits: {memory: 2Gi}
              terminationMessagePolicy: FallbackToLogsOnError
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: config, mountPath: /etc/cbir, readOnly: true}
                - {name: tls, mountPath: /etc/cbir-tls, readOnly: true}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - {name: config, configMap: {name: cbir-reindex}}
            - {name: tls, secret: {secretName: cbir-tls}}
            - {name: tmp, emptyDir: {}}
