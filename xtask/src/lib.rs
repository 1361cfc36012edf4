//! What the launcher shares with `testkit` and `devtools`.

pub mod cargo;
pub mod conda;
