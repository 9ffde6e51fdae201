# BASE needs CA certificates, libgcc, and a glibc no older than that of BUILD_BASE.
ARG BUILD_BASE=docker.io/library/rust:1.95-bookworm
ARG BASE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILD_BASE} AS build
# etcd-client runs protoc, and imports the .proto files that come with libprotobuf-dev.
RUN apt-get update && apt-get install -y --no-install-recommends protobuf-compiler libprotobuf-dev
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --release --locked -p scanfleet-cli && install -s target/release/scanfleet /scanfleet

# `--build-context binary=DIRECTORY` replaces this stage, to package a binary that is already built.
FROM scratch AS binary
COPY --from=build /scanfleet /scanfleet

FROM ${BASE}
LABEL org.opencontainers.image.title="scanfleet" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=binary /scanfleet /usr/local/bin/scanfleet
USER 65532:65532
EXPOSE 8815 8816
ENTRYPOINT ["/usr/local/bin/scanfleet"]
