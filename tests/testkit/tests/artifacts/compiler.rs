//! The limits on compiling, in the real binary.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
    process::Command,
    time::Duration,
};

use poolkeeper::policy::Compiler;
use testkit::{
    checkout,
    real_cluster::{Output, poolkeeper_binary, scratch_folder},
};

#[test]
fn a_compiler_that_passes_a_limit_is_stopped_and_the_limit_is_named() {
    let component = fs::read(checkout("tests/fixtures/faulty.wasm")).unwrap();
    let compile = |component: &[u8], memory, time| {
        let program = poolkeeper_binary();
        Compiler {
            program,
            memory,
            time,
        }
        .compile(component)
    };
    let hour = Duration::from_secs(3600);
    assert!(
        compile(&component, 1 << 30, hour)
            .unwrap()
            .starts_with(b"\x7fELF")
    );
    let invalid = wat::parse_str("(component (core module (func (result i32))))").unwrap();
    for (component, memory, time, cause) in [
        (&component, 1 << 20, hour, "more than 1 MiB of memory"),
        (&component, 1 << 30, Duration::ZERO, "took more than 0ns"),
        (&invalid, 1 << 30, hour, "type mismatch"),
    ] {
        let error = compile(component, memory, time).map(drop).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_policy_runs_in_2_gib_of_address_space() {
    let mut shell = Command::new("sh");
    shell
        .args([
            "-c",
            r#"ulimit -v 2097152 && exec "$0" policy inspect "$1""#,
        ])
        .args([poolkeeper_binary(), checkout("tests/fixtures/faulty.wasm")]);
    assert!(Output::of(shell).await.success().contains("faulty"));
}

#[tokio::test]
async fn a_component_too_large_for_a_config_map_is_refused_before_it_is_compiled() {
    let folder = scratch_folder().unwrap();
    let path = folder.path().join("policy.wasm");
    fs::write(&path, vec![0; 2 << 20]).unwrap();
    let mut command = Command::new(poolkeeper_binary());
    command.args(["policy", "manifest"]).arg(path);
    let output = Output::of(command).await;
    assert!(output.stderr.contains("a ConfigMap holds"), "{output:?}");
}

#[tokio::test]
async fn compiled_code_is_used_again_only_if_it_is_whole_and_private() {
    let home = scratch_folder().unwrap();
    let inspect = async |home: &Path| {
        let mut command = Command::new(poolkeeper_binary());
        command
            .env_clear()
            .env("HOME", home)
            .args(["policy", "inspect"]);
        command.arg(checkout("tests/fixtures/faulty.wasm"));
        assert!(Output::of(command).await.success().contains("faulty"));
    };
    inspect(home.path()).await;
    let folder = home.path().join(".cache/poolkeeper/compiled");
    let entry = fs::read_dir(&folder)
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    // Compiling again replaces the file.
    let is_replaced = async || {
        let before = fs::File::open(&entry).unwrap();
        inspect(home.path()).await;
        before.metadata().unwrap().nlink() == 0
    };
    assert!(!is_replaced().await);

    fs::set_permissions(&entry, Permissions::from_mode(0o666)).unwrap();
    assert!(is_replaced().await);
    let mut code = fs::read(&entry).unwrap();
    code[5000] ^= 1;
    fs::write(&entry, code).unwrap();
    assert!(is_replaced().await);

    fs::remove_file(&entry).unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    inspect(home.path()).await;
    assert!(!entry.exists());

    inspect(&home.path().join("missing")).await;
    assert!(!home.path().join("missing").exists());
    fs::remove_dir_all(home.path().join(".cache")).unwrap();
    fs::write(home.path().join(".cache"), "").unwrap();
    inspect(home.path()).await;
}
