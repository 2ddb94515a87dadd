# One image for the scheduler, the workers and the job. From the repository's root:
#   docker build --file deploy/Dockerfile --tag cbir-dist .
FROM python:3.12-slim AS build
# For example [deep].
ARG EXTRAS=""
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY cbir_dist cbir_dist
# The scheduler needs prometheus-client to serve /metrics.
RUN python -m venv /opt/cbir \
    && /opt/cbir/bin/pip install --no-cache-dir ".${EXTRAS}" "prometheus-client==0.*"

FROM python:3.12-slim
COPY --from=build /opt/cbir /opt/cbir
COPY deploy/make-certificates /usr/local/bin/
# A new Docker volume takes the owner of the folder that it covers.
RUN useradd --no-log-init --uid 10001 --home-dir /tmp cbir \
    && install -d -o cbir -g cbir /etc/cbir-tls
# Only /tmp is written to, so the root file system can be read-only.
ENV PATH=/opt/cbir/bin:$PATH \
    HOME=/tmp \
    NUMBA_CACHE_DIR=/tmp/kernels \
    OMP_NUM_THREADS=1 \
    OPENBLAS_NUM_THREADS=1
USER 10001
WORKDIR /tmp
CMD ["cbir", "--help"]
