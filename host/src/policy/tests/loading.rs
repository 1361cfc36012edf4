use std::sync::Arc;

use super::faulty_path;
use crate::policy::{BUILT_IN, MAX_COMPONENT_SIZE, Program};

fn exporting(name: &str) -> Vec<u8> {
    wat::parse_str(format!(
        r#"(component (instance $empty) (export "{name}" (instance $empty)))"#
    ))
    .unwrap()
}

/// Has all four hooks, but with other types.
const OTHER_TYPES: &str = r#"(component
    (core module $code (func (export "f")))
    (core instance $code (instantiate $code))
    (func $f (canon lift (core func $code "f")))
    (instance $hooks
        (export "describe" (func $f)) (export "validate" (func $f)) (export "place" (func $f)) (export "select" (func $f)))
    (export "poolkeeper:policy/hooks@0.1.0" (instance $hooks)))"#;

#[test]
fn each_wrong_file_says_the_fix() {
    let importing = |name: &str| {
        let hooks =
            r#"(instance $empty) (export "poolkeeper:policy/hooks@0.1.0" (instance $empty))"#;
        wat::parse_str(format!(
            r#"(component (import "{name}" (instance)) {hooks})"#
        ))
        .unwrap()
    };
    let (_, default) = BUILT_IN[0];
    for (bytes, fix) in [
        (Vec::new(), "it is empty"),
        (b"<html>".to_vec(), "not WebAssembly"),
        (
            wat::parse_str("(module)").unwrap(),
            "core module, not a component",
        ),
        (
            importing("wasi:cli/stdout@0.2.0"),
            "wasi:cli/stdout@0.2.0, but policies have no WASI",
        ),
        (importing("example:db/query"), "may import only the log"),
        (
            exporting("example:http/handler"),
            "exports example:http/handler; build it against the world `policy`",
        ),
        (exporting("poolkeeper:policy/hooks@0.2.0"), "version 0.2.0"),
        (
            exporting("poolkeeper:policy/hooks@0.1.0"),
            "rebuild it against the unchanged interface",
        ),
        (default[..default.len() / 2].to_vec(), "truncated"),
        (
            wat::parse_str(OTHER_TYPES).unwrap(),
            "rebuild it against the unchanged interface",
        ),
        (default[..6].to_vec(), "truncated"),
        (
            vec![0; MAX_COMPONENT_SIZE + 1],
            "larger than the limit of 64 MiB",
        ),
    ] {
        let error = Program::load(&bytes).unwrap_err().to_string();
        assert!(error.contains(fix), "{error}");
    }
}

#[test]
fn a_component_that_asks_for_too_much_at_the_start_is_refused() {
    let with = |fields: &str| {
        OTHER_TYPES.replace(
            "(core module $code",
            &format!("(core module $code {fields}"),
        )
    };
    let instance = "(core instance $code (instantiate $code))";
    for (text, cause) in [
        (with("(memory 4097)"), "more than 256 MiB of memory"),
        (
            with("(memory 3000) (memory 3000)"),
            "more than 256 MiB of memory",
        ),
        (with(&"(memory 1)".repeat(5)), "memory count too high"),
        (with("(table 100001 funcref)"), "more than 100000 elements"),
        (
            with(&"(table 1 funcref)".repeat(17)),
            "table count too high",
        ),
        (
            OTHER_TYPES.replace(
                instance,
                &(instance.to_owned() + &"(core instance (instantiate $code))".repeat(128)),
            ),
            "instance count too high",
        ),
        (
            with("(func $spin (loop (br 0))) (start $spin)"),
            "ran out of fuel",
        ),
    ] {
        let error = Program::load(&wat::parse_str(text).unwrap())
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn the_same_bytes_are_compiled_once() {
    let (name, bytes) = BUILT_IN[0];
    assert!(Arc::ptr_eq(
        &Program::load(bytes).unwrap(),
        &Program::built_in(name).unwrap()
    ));
    let first = Program::read(&faulty_path()).unwrap();
    assert!(Arc::ptr_eq(&first, &Program::read(&faulty_path()).unwrap()));
}

#[test]
fn each_built_in_describes_itself() {
    for (name, _) in BUILT_IN {
        let program = Program::built_in(name).unwrap();
        assert_eq!(
            (program.name.as_str(), &program.settings_schema["type"]),
            (name, &"object".into())
        );
    }
}
