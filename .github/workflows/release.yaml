name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    outputs:
      number: ${{ steps.check.outputs.number }}
      image: ${{ steps.check.outputs.image }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the crate's version
        id: check
        run: |
          number=${GITHUB_REF_NAME#v}
          grep --fixed-strings --line-regexp "version = \"$number\"" Cargo.toml
          echo "number=$number" >> "$GITHUB_OUTPUT"
          echo "image=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_OUTPUT"

  build:
    needs: version
    strategy:
      matrix:
        # The oldest Linux on offer, so that its binaries run on the most systems.
        include:
          - {runner: ubuntu-22.04, os: linux, arch: amd64}
          - {runner: ubuntu-22.04-arm, os: linux, arch: arm64}
          - {runner: macos-15, os: darwin, arch: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      PLATFORM: ${{ matrix.os }}-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: Build the binary
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 build --release --locked --package poolkeeper
          tar -czf "poolkeeper-$PLATFORM.tar.gz" LICENSE -C target/release poolkeeper
      - uses: actions/upload-artifact@v4
        with:
          name: poolkeeper-${{ env.PLATFORM }}
          path: poolkeeper-*.tar.gz
      - name: Build, try and push the image
        if: matrix.os == 'linux'
        env:
          IMAGE: ${{ needs.version.outputs.image }}:${{ needs.version.outputs.number }}-${{ matrix.arch }}
          GH_TOKEN: ${{ github.token }}
        run: |
          deploy/image/collect.sh target/release/poolkeeper "$RUNNER_TEMP/files"
          docker buildx build --load --build-context "files=$RUNNER_TEMP/files" --tag "$IMAGE" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          docker run --rm "$IMAGE" --version
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          docker push "$IMAGE"

  publish:
    needs: [version, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      IMAGE: ${{ needs.version.outputs.image }}
      VERSION: ${{ needs.version.outputs.number }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: poolkeeper-*
          path: dist
          merge-multiple: true
      - name: Join the images under one tag
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
      - name: Pack the chart and the plain manifest
        run: |
          sed -i "s|^  repository: poolkeeper$|  repository: $IMAGE|" deploy/chart/values.yaml
          helm package deploy/chart --destination dist
          helm template poolkeeper deploy/chart --namespace kube-system --include-crds \
            --set 'clusterName=<NAME>' > dist/poolkeeper.yaml
          cp deploy/azure-role.json deploy/add-on-role.yaml deploy/values/* dist
      - name: Publish the release
        working-directory: dist
        run: |
          sha256sum -- * > "$RUNNER_TEMP/SHA256SUMS"
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./* "$RUNNER_TEMP/SHA256SUMS"
