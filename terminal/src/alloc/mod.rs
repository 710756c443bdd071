//! `ride alloc`.

use crate::args::Place;
use crate::error::{Error, Result};

#[derive(clap::Args)]
pub struct Args {}

pub async fn alloc(_: &Place, _: Args, _: bool) -> Result<()> {
    Err(Error::refused("this version does not support `ride alloc`"))
}
