//! Finding the programs that tests run. `cargo xtask tools` fetches them into the cache.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use xtask::conda;

pub struct Tool {
    /// The names that it goes by. A download gets the first.
    pub programs: &'static [&'static str],
}

pub const ETCD: Tool = Tool {
    programs: &["etcd"],
};
pub const KUBE_APISERVER: Tool = Tool {
    programs: &["kube-apiserver"],
};
pub const KUBE_SCHEDULER: Tool = Tool {
    programs: &["kube-scheduler"],
};
pub const KUBECTL: Tool = Tool {
    programs: &["kubectl"],
};
pub const HELM: Tool = Tool {
    programs: &["helm"],
};
pub const REGISTRY: Tool = Tool {
    programs: &["registry", "docker-registry"],
};
pub const COSIGN: Tool = Tool {
    programs: &["cosign"],
};
pub const PROMTOOL: Tool = Tool {
    programs: &["promtool"],
};
pub const ACTIONLINT: Tool = Tool {
    programs: &["actionlint"],
};

/// The environment that conda-forge's packages are installed into.
pub fn conda_prefix() -> Result<PathBuf> {
    Ok(conda::cache()?.join("kubernetes"))
}

/// The folder for programs that come as single files.
pub fn downloads() -> Result<PathBuf> {
    Ok(conda::cache()?.join("downloads"))
}

/// The virtual environment with `componentize-py`, `mypy` and `ruff`.
pub fn python_environment() -> Result<PathBuf> {
    Ok(conda::cache()?.join("python-policy"))
}

impl Tool {
    pub fn name(&self) -> &'static str {
        self.programs[0]
    }

    /// Looks in `KUBEBUILDER_ASSETS`, on `PATH` and in the cache.
    pub fn path(&self) -> Result<PathBuf> {
        let mut folders = Vec::from_iter(env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from));
        folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        folders.extend([conda_prefix()?.join("bin"), downloads()?]);
        self.programs
            .iter()
            .flat_map(|program| folders.iter().map(move |folder| folder.join(program)))
            .find(|path| path.is_file())
            .with_context(|| format!("{} is missing: run `cargo xtask tools`", self.name()))
    }
}
