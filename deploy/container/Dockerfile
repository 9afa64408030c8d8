# From the project's root: docker build --file deploy/container/Dockerfile --tag quern .
FROM rust:1.95-bookworm AS build
# With it, RocksDB is downloaded instead of compiled.
COPY --from=mambaorg/micromamba:2 /bin/micromamba /usr/local/bin/
WORKDIR /src
COPY . .
RUN make deb

FROM debian:bookworm-slim
RUN --mount=from=build,source=/src/target/debian,target=/packages \
    apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git /packages/quern_*.deb \
    && rm -rf /var/lib/apt/lists/*
# NVIDIA's container toolkit brings the host's driver: CUDA for the work, and NVML for the metrics.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    CUDA_CACHE_PATH=/var/lib/quern/kernels \
    QUERN_CONFIG=/etc/quern/config.toml \
    QUERN_DATA_DIR=/var/lib/quern/data \
    QUERN_LISTEN=0.0.0.0:7070
USER quern
VOLUME /var/lib/quern
EXPOSE 7070
ENTRYPOINT ["quern"]
CMD ["serve"]
