# A Dask scheduler, workers and S3 on one machine. Dask uses TLS, and no port is published.
#   export PHOTOS=/srv/photos S3_PASSWORD="$(openssl rand -hex 16)"
#   docker compose --file deploy/compose.yaml run --rm job
name: cbir

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true

x-cbir: &cbir
  <<: *confined
  build: {context: .., dockerfile: deploy/Dockerfile}
  environment:
    AWS_ENDPOINT_URL: http://s3:9000
    AWS_ACCESS_KEY_ID: cbir
    AWS_SECRET_ACCESS_KEY: &password ${S3_PASSWORD:?choose a password of 8 or more characters}
    AWS_DEFAULT_REGION: us-east-1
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

x-photos: &photos
  type: bind
  source: ${PHOTOS:?give the absolute path of a folder of images}
  target: /photos
  read_only: true
  bind: {create_host_path: false}

services:
  certificates:
    <<: *cbir
    command: [bash, /usr/local/bin/make-certificates, /etc/cbir-tls]
    volumes: ["tls:/etc/cbir-tls"]

  s3:
    <<: *confined
    build: {context: .., dockerfile: deploy/s3.Dockerfile}
    command: [minio, server, /data, --quiet, --address, "0.0.0.0:9000"]
    environment:
      MINIO_ROOT_USER: cbir
      MINIO_ROOT_PASSWORD: *password
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, bash, -c, ": < /dev/tcp/127.0.0.1/9000"]
      interval: 5s
      start_period: 2m
    restart: unless-stopped

  bucket:
    <<: *cbir
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('cbir', exist_ok=True)"]
    depends_on:
      s3: {condition: service_healthy}

  scheduler:
    <<: *cbir
    command: [dask, scheduler, --protocol, tls, --host, 0.0.0.0, --port, "8786",
              --dashboard-address, "0.0.0.0:8787", --no-dashboard]
    volumes: ["tls:/etc/cbir-tls:ro"]
    depends_on:
      certificates: {condition: service_completed_successfully}
    restart: unless-stopped

  worker:
    <<: *cbir
    command: [dask, worker, "tls://scheduler:8786", --nthreads, "1", --memory-limit, 2GiB,
              --dashboard-address, "127.0.0.1:0", --no-dashboard]
    volumes: ["tls:/etc/cbir-tls:ro", *photos]
    deploy:
      replicas: ${WORKERS:-2}
    depends_on: [scheduler]
    restart: unless-stopped

  job:
    <<: *cbir
    profiles: [job]
    command: [cbir, job, /etc/cbir/reindex.toml]
    volumes: ["tls:/etc/cbir-tls:ro", *photos, "./compose.toml:/etc/cbir/reindex.toml:ro"]
    depends_on:
      bucket: {condition: service_completed_successfully}
      worker: {condition: service_started}

volumes:
  s3:
  tls:
