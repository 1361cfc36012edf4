mod flags;
mod meaning;
mod shapes;

use serde_json::{Value, json};

use super::*;

const SECRET: &str = "Zq8~hunter2.Xy";

/// The least that loads, with these keys added or replaced.
fn file(changes: Value) -> Value {
    let mut file = json!({
        "tenantId": "tenant", "subscriptionId": "home", "aadClientId": "client", "aadClientSecret": SECRET,
        "resourceGroup": "Cluster", "location": "westeurope", "vnetName": "net",
    });
    file.as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    file
}

fn read(text: &str) -> Result<Config, String> {
    from_text(text, &Flags::default()).map_err(|error| format!("{error:#}"))
}

fn with(changes: Value) -> Config {
    read(&file(changes).to_string()).unwrap()
}
