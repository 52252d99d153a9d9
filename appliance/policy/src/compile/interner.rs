//! Gives each distinct value a small number, which it keeps for as long as it is in use.

use std::borrow::Borrow;
use std::hash::Hash;
use std::sync::Arc;

use hashbrown::HashMap;

pub(super) struct Interner<T: ?Sized> {
    numbers: HashMap<Arc<T>, u32>,
    values: Vec<Option<Arc<T>>>,
    free: Vec<u32>,
}

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self {
            numbers: HashMap::new(),
            values: Vec::new(),
            free: Vec::new(),
        }
    }
}

impl<T: ?Sized + Hash + Eq> Interner<T> {
    pub fn intern(&mut self, value: impl Borrow<T> + Into<Arc<T>>) -> u32 {
        if let Some(number) = self.number(value.borrow()) {
            return number;
        }
        let number = self.free.pop().unwrap_or_else(|| {
            self.values.push(None);
            self.values.len() as u32 - 1
        });
        let value: Arc<T> = value.into();
        self.values[number as usize] = Some(value.clone());
        self.numbers.insert(value, number);
        number
    }

    pub fn number(&self, value: &T) -> Option<u32> {
        self.numbers.get(value).copied()
    }

    pub fn get(&self, number: u32) -> Option<&T> {
        self.values.get(number as usize)?.as_deref()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        let values = (0..).zip(&self.values);
        values.filter_map(|(number, value)| Some((number, value.as_deref()?)))
    }

    /// Forgets every value whose number is not among `used`.
    pub fn keep_only(&mut self, used: impl Iterator<Item = u32>) {
        let mut is_used = vec![false; self.values.len()];
        for number in used {
            is_used[number as usize] = true;
        }
        for (number, (value, is_used)) in (0..).zip(self.values.iter_mut().zip(is_used)) {
            if let Some(value) = value.take_if(|_| !is_used) {
                self.numbers.remove(&*value);
                self.free.push(number);
            }
        }
    }
}
