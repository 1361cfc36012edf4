//! `wrap MODULE COMPONENT`. `poolkeeper policy build` does the same, but that program embeds what this one makes.

use std::{env, fs};

use anyhow::{Context, Result, bail};

fn main() -> Result<()> {
    let [_, module, component] = &env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: wrap MODULE COMPONENT")
    };
    let bytes = fs::read(module).with_context(|| format!("cannot read {module}"))?;
    let wrapped = wit_component::ComponentEncoder::default()
        .validate(true)
        .module(&bytes)?
        .encode()?;
    fs::write(component, wrapped).with_context(|| format!("cannot write {component}"))
}
