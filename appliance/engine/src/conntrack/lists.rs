//! Doubly linked lists of table slots, in one array. A slot is in at most one list.

use crate::memory;

#[derive(Clone, Copy)]
struct Link {
    previous: u32,
    next: u32,
}

/// Each list is circular, with a head entry stored after the slots' entries.
pub struct Lists {
    links: Box<[Link]>,
    slots: u32,
}

impl Lists {
    pub fn new(slots: usize, lists: usize) -> Self {
        let alone = |at| Link {
            previous: at as u32,
            next: at as u32,
        };
        Self {
            links: memory::table(slots + lists, alone),
            slots: slots as u32,
        }
    }

    fn head(&self, list: usize) -> u32 {
        self.slots + list as u32
    }

    #[inline]
    pub fn first(&self, list: usize) -> Option<u32> {
        self.after(self.head(list))
    }

    #[inline]
    pub fn last(&self, list: usize) -> Option<u32> {
        Some(self.links[self.head(list) as usize].previous).filter(|slot| *slot < self.slots)
    }

    #[inline]
    pub fn after(&self, slot: u32) -> Option<u32> {
        Some(self.links[slot as usize].next).filter(|slot| *slot < self.slots)
    }

    #[inline]
    pub fn append(&mut self, list: usize, slot: u32) {
        self.insert_before(self.head(list), slot);
    }

    #[inline]
    pub fn prepend(&mut self, list: usize, slot: u32) {
        self.insert_before(self.links[self.head(list) as usize].next, slot);
    }

    #[inline]
    fn insert_before(&mut self, next: u32, slot: u32) {
        let previous = self.links[next as usize].previous;
        self.links[slot as usize] = Link { previous, next };
        self.links[previous as usize].next = slot;
        self.links[next as usize].previous = slot;
    }

    /// Takes `slot` out of the list that it is in.
    #[inline]
    pub fn remove(&mut self, slot: u32) {
        let Link { previous, next } = self.links[slot as usize];
        self.links[previous as usize].next = next;
        self.links[next as usize].previous = previous;
    }
}
