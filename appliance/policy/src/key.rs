//! Represents addresses as integers, so that the same table code serves IPv4 and IPv6.

use std::net::IpAddr;
use std::ops::{Add, BitOr, Shl, Shr, Sub};

use picket_model::Cidr;
use wide::u32x4;

/// How many boxes [`Key::inside`] tries at once.
pub(crate) const LANES: usize = 4;

/// One key for each of three axes and each of [`LANES`] boxes.
type Lanes<K> = [[K; LANES]; 3];

/// The first and the last key of a range.
pub(crate) type Span<K> = (K, K);

/// An address of either family, as a number.
#[inline]
pub(crate) fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

pub(crate) trait Key:
    Copy
    + Ord
    + Default
    + From<u32>
    + Add<Output = Self>
    + Sub<Output = Self>
    + BitOr<Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
{
    const ONE: Self;
    const ALL: Span<Self>;

    fn of(address: IpAddr) -> Option<Self>;
    fn next(self) -> Option<Self>;
    fn trailing_zeros(self) -> u32;
    /// The lowest 32 bits.
    fn low(self) -> u32;
    /// `(self - base) >> shift`, saturating at both ends.
    fn offset(self, base: Self, shift: u32) -> usize;
    /// Returns one bit for each box that contains `point`. On each axis a box spans `first..=first
    /// + width`.
    fn inside(point: &[Self; 3], first: &Lanes<Self>, width: &Lanes<Self>) -> u32;

    /// The addresses of `cidr`, if it is of this family.
    fn span(cidr: Cidr) -> Option<Span<Self>> {
        Self::of(cidr.first()).zip(Self::of(cidr.last()))
    }
}

macro_rules! key {
    ($type:ty, $family:ident, $inside:ident) => {
        impl Key for $type {
            const ONE: Self = 1;
            const ALL: Span<Self> = (0, Self::MAX);

            fn of(address: IpAddr) -> Option<Self> {
                match address {
                    IpAddr::$family(address) => Some(address.to_bits()),
                    _ => None,
                }
            }

            fn next(self) -> Option<Self> {
                self.checked_add(1)
            }

            #[inline(always)]
            fn inside(point: &[Self; 3], first: &Lanes<Self>, width: &Lanes<Self>) -> u32 {
                $inside(point, first, width)
            }

            fn trailing_zeros(self) -> u32 {
                self.trailing_zeros()
            }

            #[inline(always)]
            fn low(self) -> u32 {
                self as u32
            }

            #[inline]
            fn offset(self, base: Self, shift: u32) -> usize {
                usize::try_from(self.saturating_sub(base) >> shift).unwrap_or(usize::MAX)
            }
        }
    };
}

key!(u32, V4, inside_v4);
key!(u128, V6, inside_v6);

#[inline(always)]
fn inside_v4(point: &[u32; 3], first: &Lanes<u32>, width: &Lanes<u32>) -> u32 {
    let is_outside = |axis: usize| {
        (u32x4::splat(point[axis]) - u32x4::from(first[axis])).simd_gt(u32x4::from(width[axis]))
    };
    (is_outside(0) | is_outside(1) | is_outside(2)).to_bitmask() ^ 0xf
}

#[inline(always)]
fn inside_v6(point: &[u128; 3], first: &Lanes<u128>, width: &Lanes<u128>) -> u32 {
    (0..LANES).fold(0, |lanes, at| {
        let is_inside = |axis: usize| point[axis].wrapping_sub(first[axis][at]) <= width[axis][at];
        lanes | u32::from(is_inside(0) & is_inside(1) & is_inside(2)) << at
    })
}
