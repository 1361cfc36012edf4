//! The parsers of text that comes from users and from Azure.

mod annotations;
mod ids;
