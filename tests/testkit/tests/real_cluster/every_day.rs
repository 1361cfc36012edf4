//! A Service's condition, shadow mode and the pause.
