//! Liqo's three connectivity modes. Its offloaded pods and remapped addresses matter to every
//! dialect, so `world` resolves those.

mod companions;
mod modes;
mod reflection;

use picket_model::Document;

pub use companions::companions;

use super::dialect::Dialect;
use crate::world::World;

pub struct Liqo;

impl Dialect for Liqo {
    fn lower(&self, world: &World<'_>, out: &mut Document) {
        modes::lower(world, out);
    }
}
