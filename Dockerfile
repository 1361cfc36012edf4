FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package poolkeeper \
    && deploy/image/collect.sh target/release/poolkeeper /files

# To pack a binary that is already built, run collect.sh on it and pass `--build-context files=FOLDER`.
FROM scratch AS files
COPY --from=build /files /

FROM scratch
COPY --from=files / /
LABEL org.opencontainers.image.title=poolkeeper org.opencontainers.image.licenses=Apache-2.0
ENV PATH=/usr/local/bin
# Upstream's user and entry point, so that its manifests need only this image. Under that name `run` may be left out.
USER 0:0
ENTRYPOINT ["/usr/local/bin/cloud-controller-manager"]
