//! Addresses of one family as numbers, so that one table serves both families.

use std::net::IpAddr;
use std::ops::{Add, BitOr, Shl, Shr, Sub};

use picket_model::Cidr;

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
    fn wrapping_sub(self, other: Self) -> Self;
    fn trailing_zeros(self) -> u32;
    /// `(self - base) >> shift`, saturating at both ends.
    fn offset(self, base: Self, shift: u32) -> usize;

    /// The addresses of `cidr`, if it is of this family.
    fn span(cidr: Cidr) -> Option<Span<Self>> {
        Self::of(cidr.first()).zip(Self::of(cidr.last()))
    }
}

macro_rules! key {
    ($type:ty, $family:ident) => {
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

            #[inline]
            fn wrapping_sub(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }

            fn trailing_zeros(self) -> u32 {
                self.trailing_zeros()
            }

            #[inline]
            fn offset(self, base: Self, shift: u32) -> usize {
                usize::try_from(self.saturating_sub(base) >> shift).unwrap_or(usize::MAX)
            }
        }
    };
}

key!(u32, V4);
key!(u128, V6);
