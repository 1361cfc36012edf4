//! Taking one program out of a Debian package, without root and without installing the package.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

pub(super) struct Package {
    pub name: &'static str,
    /// The program's name in `/usr/bin`.
    pub program: &'static str,
}

impl Package {
    /// Puts the program into that folder. apt checks the package against its archive's signature.
    pub fn fetch(&self, into: &Path) -> Result<PathBuf> {
        fs::create_dir_all(into)?;
        let scratch = tempfile::tempdir_in(into)?;
        let folder = scratch.path();
        eprintln!("Downloading Debian's package {}", self.name);
        // The machine's package lists may be absent or stale, and only root can update them.
        run(apt_get(folder).args(["download", self.name]))
            .or_else(|_| self.download_with_own_lists(folder))?;

        let archive = fs::read_dir(folder)?
            .flatten()
            .map(|entry| entry.path())
            .find(|path| path.extension().is_some_and(|end| end == "deb"))
            .context("apt-get downloaded no package")?;
        run(Command::new("dpkg-deb")
            .arg("--extract")
            .arg(archive)
            .arg(folder.join("files")))?;
        let path = into.join(self.program);
        fs::rename(folder.join("files/usr/bin").join(self.program), &path)
            .with_context(|| format!("the package does not hold {}", self.program))?;
        Ok(path)
    }

    fn download_with_own_lists(&self, folder: &Path) -> Result<()> {
        let lists = folder.join("lists");
        fs::create_dir_all(lists.join("partial"))?;
        // Hooks in the machine's configuration write to its own caches after an update.
        let settings = folder.join("apt.conf");
        fs::write(
            &settings,
            format!(
                "Dir::State::Lists {lists:?};\n\
                 Dir::Cache {folder:?};\n\
                 #clear APT::Update::Pre-Invoke;\n\
                 #clear APT::Update::Post-Invoke;\n\
                 #clear APT::Update::Post-Invoke-Success;\n"
            ),
        )?;
        let apt_get = || {
            let mut command = apt_get(folder);
            command.arg("--config-file").arg(&settings);
            command
        };
        // One unreachable source fails the update, though another may have the package.
        let updated = run(apt_get().arg("update"));
        run(apt_get().args(["download", self.name])).map_err(|error| updated.err().unwrap_or(error))
    }
}

fn apt_get(folder: &Path) -> Command {
    let mut command = Command::new("apt-get");
    command.arg("--quiet").current_dir(folder);
    command
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        complaints.lines().last().unwrap_or_default()
    );
    Ok(())
}
