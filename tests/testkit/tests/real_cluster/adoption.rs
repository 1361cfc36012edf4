//! From shadow mode, through the swap, to going back.
