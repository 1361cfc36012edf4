//! Fetching the programs that the demo, the benchmarks and the tests run. None of it needs root.
//!
//! To add one, name it in `testkit::tools`, say below where it comes from, and put it in
//! [`FOR_TESTS`].

mod debian;
pub mod python;
mod release;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use testkit::tools::{self, Tool};
use xtask::conda;

use self::{debian::Package, release::Release};

pub struct Download {
    tool: Tool,
    source: Source,
    release: Release,
}

/// Where a tool is looked for before its own release, which fewer networks can reach.
enum Source {
    CondaForge(&'static str),
    Debian(Package),
}

pub const ETCD: Download = Download {
    tool: tools::ETCD,
    source: Source::CondaForge("etcd"),
    release: Release {
        folder: "https://github.com/etcd-io/etcd/releases/download/v3.5.21",
        file: "etcd-v3.5.21-{os}-{arch}.tar.gz",
        checksums: "SHA256SUMS",
    },
};

const KUBERNETES_RELEASE: &str = "https://dl.k8s.io/release/v1.34.3/bin/{os}/{arch}";

pub const KUBE_APISERVER: Download = Download {
    tool: tools::KUBE_APISERVER,
    source: Source::CondaForge("kubernetes-server"),
    release: Release {
        folder: KUBERNETES_RELEASE,
        file: "kube-apiserver",
        checksums: "{file}.sha256",
    },
};

pub const KUBE_SCHEDULER: Download = Download {
    tool: tools::KUBE_SCHEDULER,
    source: Source::CondaForge("kubernetes-server"),
    release: Release {
        folder: KUBERNETES_RELEASE,
        file: "kube-scheduler",
        checksums: "{file}.sha256",
    },
};

pub const KUBECTL: Download = Download {
    tool: tools::KUBECTL,
    source: Source::CondaForge("kubernetes-client"),
    release: Release {
        folder: KUBERNETES_RELEASE,
        file: "kubectl",
        checksums: "{file}.sha256",
    },
};

pub const HELM: Download = Download {
    tool: tools::HELM,
    source: Source::CondaForge("kubernetes-helm"),
    release: Release {
        folder: "https://get.helm.sh",
        file: "helm-v4.2.0-{os}-{arch}.tar.gz",
        checksums: "{file}.sha256sum",
    },
};

pub const REGISTRY: Download = Download {
    tool: tools::REGISTRY,
    source: Source::Debian(Package {
        name: "docker-registry",
        program: "docker-registry",
    }),
    release: Release {
        folder: "https://github.com/distribution/distribution/releases/download/v3.0.0",
        file: "registry_3.0.0_{os}_{arch}.tar.gz",
        checksums: "{file}.sha256",
    },
};

pub const COSIGN: Download = Download {
    tool: tools::COSIGN,
    source: Source::CondaForge("cosign"),
    release: Release {
        folder: "https://github.com/sigstore/cosign/releases/download/v3.0.4",
        file: "cosign-{os}-{arch}",
        checksums: "cosign_checksums.txt",
    },
};

/// conda-forge's `prometheus` lacks it.
pub const PROMTOOL: Download = Download {
    tool: tools::PROMTOOL,
    source: Source::Debian(Package {
        name: "prometheus",
        program: "promtool",
    }),
    release: Release {
        folder: "https://github.com/prometheus/prometheus/releases/download/v3.5.0",
        file: "prometheus-3.5.0.{os}-{arch}.tar.gz",
        checksums: "sha256sums.txt",
    },
};

pub const ACTIONLINT: Download = Download {
    tool: tools::ACTIONLINT,
    source: Source::CondaForge("actionlint"),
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
    KUBE_SCHEDULER,
    KUBECTL,
    HELM,
    REGISTRY,
    COSIGN,
    PROMTOOL,
    ACTIONLINT,
];

pub fn fetch_all(downloads: &[Download]) -> Result<Vec<PathBuf>> {
    downloads.iter().map(Download::fetch).collect()
}

impl Download {
    /// Unless the tool is there already, takes it from its package, or else from its release.
    pub fn fetch(&self) -> Result<PathBuf> {
        if let Ok(path) = self.tool.path() {
            return Ok(path);
        }
        let (name, downloads) = (self.tool.name(), tools::downloads()?);
        let from_package = match &self.source {
            Source::CondaForge(package) => conda::install(&tools::conda_prefix()?, &[package])
                .and_then(|()| {
                    self.tool
                        .path()
                        .ok()
                        .context("the package does not hold it")
                })
                .context("from conda-forge"),
            Source::Debian(package) => package.fetch(&downloads).context("from Debian"),
        };
        from_package.or_else(|package_error| {
            self.release.fetch(name, &downloads).map_err(|release_error| {
                anyhow!(
                    "cannot get {name}\n  {package_error:#}\n  from its release: {release_error:#}\n\
                     Put it on PATH, or run: {}",
                    self.source.command()
                )
            })
        })
    }
}

impl Source {
    /// A command that puts the tool where it will be found.
    fn command(&self) -> String {
        match self {
            Self::CondaForge(package) => {
                let prefix = tools::conda_prefix().unwrap_or_default();
                format!(
                    "micromamba {} --channel conda-forge --prefix {} {package}",
                    conda::verb(&prefix),
                    prefix.display()
                )
            }
            Self::Debian(package) => format!("sudo apt-get install {}", package.name),
        }
    }
}
