//! Which traffic passes through the box.

/// Whether traffic between two clusters may cross the border. `None` is an address outside every
/// cluster, which may appear on any side.
pub(crate) fn crosses_border<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
    one.is_none() || one != other
}
