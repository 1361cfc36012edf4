//! The parsers of text that comes from users and from Azure, and the names that are made from it.

mod annotations;
mod ids;
mod names;
