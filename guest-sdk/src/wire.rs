//! The generated bindings, and the adapter that makes a `Policy` their implementation. Settings are parsed and
//! validated before every hook.

wit_bindgen::generate!({ path: "wit", world: "policy", pub_export_macro: true });

pub use self::{
    exports::poolkeeper::policy::hooks::Guest,
    poolkeeper::policy::{host::log, types},
};
use crate::{Placing, Selection, Settings};

pub trait Named {
    type Policy: crate::Policy;
    const NAME: &str;
    const VERSION: &str;
}

pub const fn check_hooks<T: Guest>() {}

impl<T: Named> Guest for T {
    fn describe() -> types::Description {
        log_panics();
        types::Description {
            name: T::NAME.into(),
            version: T::VERSION.into(),
            settings_schema: <T::Policy as crate::Policy>::Settings::schema(),
            extensions: Vec::new(),
        }
    }

    fn validate(settings: String) -> Result<(), String> {
        validated_settings::<T::Policy>(&settings).map(drop)
    }

    fn place(settings: String, input: types::PlaceInput) -> Result<types::PlaceOutput, String> {
        let settings = validated_settings::<T::Policy>(&settings)?;
        let mut placing = Placing::read(Box::leak(input.into()));
        if <T::Policy as crate::Policy>::place_reads_nodes(&settings)
            && !placing.cluster.extensions.has("nodes")
        {
            // The interface defines this exact text: the host answers it by calling again, with the nodes.
            return Err("place needs nodes".into());
        }
        <T::Policy as crate::Policy>::place(&settings, &mut placing);
        Ok(placing.into_output())
    }

    fn select(settings: String, input: types::SelectInput) -> Result<types::SelectOutput, String> {
        let settings = validated_settings::<T::Policy>(&settings)?;
        let mut selection = Selection::read(Box::leak(input.into()));
        <T::Policy as crate::Policy>::select(&settings, &mut selection);
        Ok(selection.into_output())
    }
}

fn validated_settings<P: crate::Policy>(settings: &str) -> Result<P::Settings, String> {
    log_panics();
    let settings = P::Settings::parse(settings)?;
    P::validate(&settings)?;
    Ok(settings)
}

/// The host reports a trap together with the last line logged.
pub fn log_panics() {
    std::panic::set_hook(Box::new(|panic| log(&panic.to_string())));
}
