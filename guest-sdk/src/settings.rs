//! Typed settings.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

/// A policy's settings. Any type that derives `serde::Deserialize` and `schemars::JsonSchema` is one; add those two
/// crates to your own. A key that the type does not have is refused, so a misspelling is never ignored.
///
/// ```
/// use poolkeeper_sdk::{LabelSelector, Settings};
///
/// #[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
/// struct Limits {
///     /// Doc comments become the schema's descriptions.
///     nodes: LabelSelector,
///     most: Option<u32>,
/// }
///
/// assert_eq!(Limits::parse(r#"{"nodes": "tier=edge", "most": 3}"#).unwrap().most, Some(3));
/// assert!(Limits::parse(r#"{"nodes": "tier=edge", "mots": 3}"#).unwrap_err().contains("unknown key `mots`"));
/// ```
pub trait Settings: Sized {
    /// Reads a JSON object. The error names the key at fault.
    fn parse(json: &str) -> Result<Self, String>;

    /// The JSON Schema that `poolkeeper policy inspect` shows.
    fn schema() -> String;
}

impl<T: DeserializeOwned + JsonSchema> Settings for T {
    fn parse(json: &str) -> Result<Self, String> {
        let (mut unknown, mut reader) = (None, serde_json::Deserializer::from_str(json));
        let mut note = |path: serde_ignored::Path| {
            unknown.get_or_insert_with(|| path.to_string().replace(".?", ""));
        };
        let parsed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(
            &mut reader,
            &mut note,
        ));
        // A misspelt key also makes a required one missing, and is the better clue.
        if let Some(key) = unknown {
            return Err(format!(
                "unknown key `{key}`; `poolkeeper policy inspect` lists this policy's settings"
            ));
        }
        parsed.map_err(|error| {
            // The position is in JSON that the host wrote, and means nothing to the admin.
            let message = error.to_string();
            message
                .rsplit_once(" at line ")
                .map_or(&*message, |(cause, _)| cause)
                .into()
        })
    }

    fn schema() -> String {
        schemars::schema_for!(T).as_value().to_string()
    }
}

/// For a policy without settings. It keeps the JSON parser out of the component.
#[derive(Clone, Copy, Debug)]
pub struct NoSettings;

impl Settings for NoSettings {
    fn parse(json: &str) -> Result<Self, String> {
        let is_empty = json
            .bytes()
            .filter(|byte| !byte.is_ascii_whitespace())
            .eq(*b"{}");
        if is_empty {
            Ok(Self)
        } else {
            Err("this policy takes no settings; remove them".into())
        }
    }

    fn schema() -> String {
        r#"{"type":"object","additionalProperties":false}"#.into()
    }
}
