//! Previews of manifests that are about to be applied.
