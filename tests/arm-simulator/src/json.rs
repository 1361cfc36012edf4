//! Accessors for the JSON of Azure and Kubernetes objects.

pub use json_patch::merge;
use serde_json::{Value, json};

/// Accessors that treat an absent value as an empty one.
pub trait Json {
    /// The string, or `""`.
    fn text(&self) -> &str;
    /// The array's items, or none.
    fn items(&self) -> &[Value];
    /// The array's items, or none.
    fn items_mut(&mut self) -> &mut [Value];
    /// Appends to the array, creating it if need be.
    fn push(&mut self, item: Value);
    /// Whether this is that string, in any letter case.
    fn is(&self, text: &str) -> bool;
    /// `properties.<name>`, or null.
    fn prop(&self, name: &str) -> &Value;
    /// `properties.<name>`, created as null if absent.
    fn prop_mut(&mut self, name: &str) -> &mut Value;
    /// The items of `properties.<name>`.
    fn list(&self, name: &str) -> &[Value];
    /// The items of `properties.<name>`; an absent list stays absent.
    fn list_mut(&mut self, name: &str) -> &mut [Value];
    /// The item of `properties.<list>` with that name, in any letter case.
    fn child(&self, list: &str, name: &str) -> Option<&Value>;
    /// The id in the reference `properties.<name>`.
    fn link(&self, name: &str) -> Option<&str>;
    /// Removes `properties.<name>`.
    fn unset(&mut self, name: &str);
    /// Sets `properties.<name>` unless it has a value.
    fn fill(&mut self, name: &str, value: impl Into<Value>);
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn items_mut(&mut self) -> &mut [Value] {
        self.as_array_mut().map_or(&mut [], Vec::as_mut_slice)
    }

    fn push(&mut self, item: Value) {
        match self {
            Value::Array(items) => items.push(item),
            other => *other = Value::Array(vec![item]),
        }
    }

    fn is(&self, text: &str) -> bool {
        self.as_str()
            .is_some_and(|own| own.eq_ignore_ascii_case(text))
    }

    fn prop(&self, name: &str) -> &Value {
        &self["properties"][name]
    }

    fn prop_mut(&mut self, name: &str) -> &mut Value {
        &mut self["properties"][name]
    }

    fn list(&self, name: &str) -> &[Value] {
        self.prop(name).items()
    }

    fn list_mut(&mut self, name: &str) -> &mut [Value] {
        self.get_mut("properties")
            .and_then(|properties| properties.get_mut(name))
            .map_or(&mut [], Json::items_mut)
    }

    fn child(&self, list: &str, name: &str) -> Option<&Value> {
        self.list(list).iter().find(|child| child["name"].is(name))
    }

    fn link(&self, name: &str) -> Option<&str> {
        self.prop(name)["id"].as_str()
    }

    fn unset(&mut self, name: &str) {
        if let Some(Value::Object(properties)) = self.get_mut("properties") {
            properties.remove(name);
        }
    }

    fn fill(&mut self, name: &str, value: impl Into<Value>) {
        if self.prop(name).is_null() {
            *self.prop_mut(name) = value.into();
        }
    }
}

/// `[{"id": …}, …]`
pub fn references<T: AsRef<str>>(ids: impl IntoIterator<Item = T>) -> Value {
    ids.into_iter()
        .map(|id| json!({"id": id.as_ref()}))
        .collect()
}
