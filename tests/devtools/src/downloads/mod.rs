//! Fetching the programs that the demo, the benchmarks and the tests run. None of it needs root.
//!
//! To add one, name it in `testkit::tools`, say below where it comes from, and put it in
//! [`FOR_TESTS`].

pub mod python;
mod release;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use testkit::tools::{self, Tool};
use xtask::conda;

use self::release::Release;

pub struct Download {
    tool: Tool,
    conda_package: Option<&'static str>,
    release: Release,
}

pub const ETCD: Download = Download {
    tool: tools::ETCD,
    conda_package: Some("etcd"),
    release: Release {
        folder: "https://github.com/etcd-io/etcd/releases/download/v3.5.21",
        file: "etcd-v3.5.21-{os}-{arch}.tar.gz",
        checksums: "SHA256SUMS",
    },
};

const KUBERNETES_RELEASE: &str = "https://dl.k8s.io/release/v1.34.3/bin/{os}/{arch}";

pub const KUBE_APISERVER: Download = Download {
    tool: tools::KUBE_APISERVER,
    conda_package: Some("kubernetes-server"),
    release: Release {
        folder: KUBERNETES_RELEASE,
        file: "kube-apiserver",
        checksums: "{file}.sha256",
    },
};

pub const KUBECTL: Download = Download {
    tool: tools::KUBECTL,
    conda_package: Some("kubernetes-client"),
    release: Release {
        folder: KUBERNETES_RELEASE,
        file: "kubectl",
        checksums: "{file}.sha256",
    },
};

pub const HELM: Download = Download {
    tool: tools::HELM,
    conda_package: Some("kubernetes-helm"),
    release: Release {
        folder: "https://get.helm.sh",
        file: "helm-v4.2.0-{os}-{arch}.tar.gz",
        checksums: "{file}.sha256sum",
    },
};

pub const REGISTRY: Download = Download {
    tool: tools::REGISTRY,
    conda_package: None,
    release: Release {
        folder: "https://github.com/distribution/distribution/releases/download/v3.0.0",
        file: "registry_3.0.0_{os}_{arch}.tar.gz",
        checksums: "{file}.sha256",
    },
};

/// conda-forge's `prometheus` lacks it. Debian's has it.
pub const PROMTOOL: Download = Download {
    tool: tools::PROMTOOL,
    conda_package: None,
    release: Release {
        folder: "https://github.com/prometheus/prometheus/releases/download/v3.5.0",
        file: "prometheus-3.5.0.{os}-{arch}.tar.gz",
        checksums: "sha256sums.txt",
    },
};

pub const ACTIONLINT: Download = Download {
    tool: tools::ACTIONLINT,
    conda_package: Some("actionlint"),
    release: Release {
        folder: "https://github.com/rhysd/actionlint/releases/download/v1.7.12",
        file: "actionlint_1.7.12_{os}_{arch}.tar.gz",
        checksums: "actionlint_1.7.12_checksums.txt",
    },
};

/// What a `World` runs. Helm renders the role that its controllers get.
pub const FOR_CLUSTER: &[Download] = &[ETCD, KUBE_APISERVER, HELM];

pub const FOR_TESTS: &[Download] = &[
    ETCD,
    KUBE_APISERVER,
    KUBECTL,
    HELM,
    REGISTRY,
    PROMTOOL,
    ACTIONLINT,
];

pub fn fetch_all(downloads: &[Download]) -> Result<Vec<PathBuf>> {
    downloads.iter().map(Download::fetch).collect()
}

impl Download {
    /// Unless the tool is there already, installs it from conda-forge, or else from its release.
    pub fn fetch(&self) -> Result<PathBuf> {
        if let Ok(path) = self.tool.path() {
            return Ok(path);
        }
        let name = self.tool.name();
        let from_conda = (self.conda_package.context("it has no package"))
            .and_then(|package| conda::install(&tools::conda_prefix()?, &[package]))
            .and_then(|()| {
                self.tool
                    .path()
                    .ok()
                    .context("the package does not hold it")
            });
        from_conda.or_else(|conda_error| {
            self.release.fetch(name, &tools::downloads()?).map_err(|download_error| {
                anyhow!(
                    "{name} is missing. From conda-forge: {conda_error:#}. From its release: {download_error:#}. \
                     Put {name} on PATH, or install micromamba."
                )
            })
        })
    }
}
