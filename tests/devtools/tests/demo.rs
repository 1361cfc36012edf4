//! `cargo xtask demo`

use std::process::Command;

use testkit::real_cluster::{Output, poolkeeper_binary};

#[tokio::test]
async fn the_demo_ends_by_itself_and_says_who_serves_and_why() {
    let mut demo = Command::new(env!("CARGO_BIN_EXE_devtools"));
    demo.arg("demo").env("POOLKEEPER_BIN", poolkeeper_binary());
    let printed = Output::of(demo).await.success();
    let has_line = |words: &[&str]| {
        printed
            .lines()
            .any(|line| words.iter().all(|word| line.contains(word)))
    };
    assert!(
        has_line(&["web000002", "alpha/alpha", " yes "]),
        "{printed}"
    );
    assert!(
        has_line(&["gpu-0", " no ", "exclude-from-external-load-balancers"]),
        "{printed}"
    );
    assert!(has_line(&["LoadBalancerDrained is True"]), "{printed}");
    assert!(has_line(&["late-0", "alpha/alpha", " yes "]), "{printed}");
    assert!(has_line(&["10.244.", "are routed to 10.224."]), "{printed}");
}
