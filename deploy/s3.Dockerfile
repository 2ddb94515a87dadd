# MinIO for compose.yaml: conda-forge's build, which the tests also run.
FROM mambaorg/micromamba:2.3.2
USER root
RUN micromamba install --yes --name base --channel conda-forge minio-server \
    && micromamba clean --all --yes \
    && install -d -o 10001 -g 10001 /data
ENV PATH=/opt/conda/bin:$PATH HOME=/tmp
USER 10001
ENTRYPOINT []
