use poolkeeper_sdk::{NoSettings, Policy, Selection};

struct KeepOut;

impl Policy for KeepOut {
    type Settings = NoSettings;

    fn select(_: &NoSettings, selection: &mut Selection) {
        for pool in &mut selection.pools {
            for node in pool.proposed_members() {
                if node.labels.get("example.com/keep-out") == Some("true") {
                    pool.leave(node, "it is labelled example.com/keep-out=true");
                }
            }
        }
    }
}

poolkeeper_sdk::export_policy!(KeepOut);
