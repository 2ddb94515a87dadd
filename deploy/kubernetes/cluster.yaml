# A Dask cluster for the Dask operator. It needs the secrets cbir-tls and cbir-s3, and your image
# in place of cbir-dist: see docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cbir-dask
data:
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "true"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /etc/cbir-tls/ca.crt
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /etc/cbir-tls/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /etc/cbir-tls/tls.key
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /etc/cbir-tls/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /etc/cbir-tls/tls.key
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /etc/cbir-tls/tls.crt
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /etc/cbir-tls/tls.key
  # The scheduler's HTTP port has no login, so it serves only /health and /metrics.
  DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES: >-
    ["distributed.http.health", "distributed.http.scheduler.prometheus"]
---
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: cbir
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext: &user
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: &image cbir-dist
          args: [dask, scheduler, --protocol, tls, --host, 0.0.0.0, --port, "8786",
                 --dashboard-address, "0.0.0.0:8787", --no-dashboard]
          envFrom:
            - configMapRef: {name: cbir-dask}
          ports:  # the operator looks for these names
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
            timeoutSeconds: 30
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: tls, mountPath: /etc/cbir-tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes: &volumes
        - {name: tls, secret: {secretName: cbir-tls}}
        - {name: tmp, emptyDir: {}}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: cbir
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
        - {name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard}
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext: *user
      containers:
        - name: worker
          image: *image
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 2GiB,
                 --dashboard-address, "127.0.0.1:0", --no-dashboard]
          env:  # the operator's own value would be tcp://
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://cbir-scheduler:8786"}
          envFrom:
            - configMapRef: {name: cbir-dask}
            - secretRef: {name: cbir-s3}
          resources:  # the nanny needs room beyond the worker's 2 GiB
            requests: {cpu: "1", memory: 2304Mi}
            limits: {memory: 2304Mi}
          securityContext: *confined
          volumeMounts: *mounts
      volumes: *volumes
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cbir
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: cbir}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {matchLabels: {dask.org/cluster-name: cbir}}
        - podSelector: {matchLabels: {cbir-client: "true"}}
    - from:  # the operator and Prometheus
        - namespaceSelector: {}
      ports:
        - {protocol: TCP, port: 8787}
