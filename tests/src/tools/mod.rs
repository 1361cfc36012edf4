//! Finding or fetching the programs that tests run. None of it needs root.
//!
//! To add a tool, describe it below and put it in [`FOR_TESTS`].

mod conda;
mod download;
mod python;

use std::{env, path::PathBuf};

use anyhow::{Context, Result, anyhow};

use self::download::Release;
pub use self::python::python_programs;

pub struct Tool {
    /// The names that it goes by. A download gets the first.
    pub programs: &'static [&'static str],
    pub conda_package: Option<&'static str>,
    release: Release,
}

pub const ETCD: Tool = Tool {
    programs: &["etcd"],
    conda_package: Some("etcd"),
    release: Release {
        folder: "https://github.com/etcd-io/etcd/releases/download/v3.5.21",
        file: "etcd-v3.5.21-{os}-{arch}.tar.gz",
        checksums: "SHA256SUMS",
    },
};

const KUBERNETES_RELEASE: &str = "https://dl.k8s.io/release/v1.34.3/bin/{os}/{arch}";

pub const KUBE_APISERVER: Tool = Tool {
    programs: &["kube-apiserver"],
    conda_package: Some("kubernetes-server"),
    release: Release {
        folder: KUBERNETES_RELEASE,
        file: "kube-apiserver",
        checksums: "{file}.sha256",
    },
};

pub const KUBECTL: Tool = Tool {
    programs: &["kubectl"],
    conda_package: Some("kubernetes-client"),
    release: Release {
        folder: KUBERNETES_RELEASE,
        file: "kubectl",
        checksums: "{file}.sha256",
    },
};

pub const HELM: Tool = Tool {
    programs: &["helm"],
    conda_package: Some("kubernetes-helm"),
    release: Release {
        folder: "https://get.helm.sh",
        file: "helm-v4.2.0-{os}-{arch}.tar.gz",
        checksums: "{file}.sha256sum",
    },
};

pub const REGISTRY: Tool = Tool {
    programs: &["registry", "docker-registry"],
    conda_package: None,
    release: Release {
        folder: "https://github.com/distribution/distribution/releases/download/v3.0.0",
        file: "registry_3.0.0_{os}_{arch}.tar.gz",
        checksums: "{file}.sha256",
    },
};

/// conda-forge's `prometheus` lacks it. Debian's has it.
pub const PROMTOOL: Tool = Tool {
    programs: &["promtool"],
    conda_package: None,
    release: Release {
        folder: "https://github.com/prometheus/prometheus/releases/download/v3.5.0",
        file: "prometheus-3.5.0.{os}-{arch}.tar.gz",
        checksums: "sha256sums.txt",
    },
};

pub const ACTIONLINT: Tool = Tool {
    programs: &["actionlint"],
    conda_package: Some("actionlint"),
    release: Release {
        folder: "https://github.com/rhysd/actionlint/releases/download/v1.7.12",
        file: "actionlint_1.7.12_{os}_{arch}.tar.gz",
        checksums: "actionlint_1.7.12_checksums.txt",
    },
};

/// What `cargo xtask test` sets up before the first test, while progress can still be seen.
pub const FOR_TESTS: &[Tool] = &[
    ETCD,
    KUBE_APISERVER,
    KUBECTL,
    HELM,
    REGISTRY,
    PROMTOOL,
    ACTIONLINT,
];

impl Tool {
    /// Looks in `KUBEBUILDER_ASSETS`, on `PATH` and in the cache; failing that, installs the tool from conda-forge, or
    /// else downloads its official release.
    pub fn path(&self) -> Result<PathBuf> {
        let (name, cache) = (self.programs[0], conda::cache()?);
        let (prefix, downloads) = (cache.join("kubernetes"), cache.join("downloads"));
        let find = || {
            self.programs.iter().find_map(|program| {
                let within =
                    |folder: PathBuf| Some(folder.join(program)).filter(|path| path.is_file());
                (env::var_os("KUBEBUILDER_ASSETS").and_then(|folder| within(folder.into())))
                    .or_else(|| conda::on_path(program))
                    .or_else(|| within(prefix.join("bin")))
                    .or_else(|| within(downloads.clone()))
            })
        };
        if let Some(path) = find() {
            return Ok(path);
        }
        let from_conda = (self.conda_package.context("it has no package"))
            .and_then(|package| conda::install(&prefix, &[package]))
            .and_then(|()| find().context("the package does not hold it"));
        from_conda.or_else(|conda_error| {
            self.release.fetch(name, &downloads).map_err(|download_error| {
                anyhow!(
                    "{name} is missing. From conda-forge: {conda_error:#}. From its release: {download_error:#}. \
                     Put {name} on PATH, or install micromamba."
                )
            })
        })
    }
}
