mod initialisation;
mod lifecycle;
