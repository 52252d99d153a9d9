//! Liqo's three connectivity modes. Its offloaded pods and remapped addresses matter to every
//! dialect, so `world` resolves those.

mod companions;
mod gateways;
mod ids;
mod modes;
mod reflection;

use picket_model::Document;

pub use companions::companions;
pub use ids::check_peerings;

use super::dialect::Dialect;
use crate::world::World;

pub struct Liqo;

impl Dialect for Liqo {
    fn lower(&self, world: &World<'_>, out: &mut Document) {
        ids::close_mismatched(world, out);
        modes::lower(world, out);
        gateways::report(world, out);
    }
}
