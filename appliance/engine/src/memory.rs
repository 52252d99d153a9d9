//! Prefetching and huge pages: the engine's only `unsafe`. With a million flows nearly every
//! lookup misses both the cache and the TLB, and these two hide most of that.
#![allow(unsafe_code)]

/// Starts loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults or changes memory.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults or changes memory.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

/// Allocates `len` items, on huge pages if the kernel has them. Every page is written, so that the
/// packet path takes no page fault and the memory is on the calling thread's NUMA node.
pub fn table<T>(len: usize, item: impl FnMut(usize) -> T) -> Box<[T]> {
    const HUGE_PAGE: usize = 2 << 20;
    let mut items = Vec::<T>::with_capacity(len);
    let start = items.as_mut_ptr().cast::<u8>();
    let skip = start.align_offset(HUGE_PAGE);
    let whole_pages = (len * size_of::<T>()).saturating_sub(skip) / HUGE_PAGE * HUGE_PAGE;
    if whole_pages > 0 {
        // SAFETY: the range lies inside the vector's allocation, and this advice does not change
        // its contents. If the kernel refuses it, small pages are used.
        unsafe { libc::madvise(start.add(skip).cast(), whole_pages, libc::MADV_HUGEPAGE) };
    }
    items.extend((0..len).map(item));
    items.into_boxed_slice()
}
