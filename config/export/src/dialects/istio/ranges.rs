//! Combines conditions on ports and on addresses.

use std::collections::BTreeSet;

use picket_model::{Cidr, Ports, Protocol};

use crate::objects::schema::all_addresses;
use crate::world::budget::{Allowance, Metered, STEP};

/// The TCP ports that meet all of `lists`, each of which may be negated.
pub fn ports<'a>(
    lists: impl Iterator<Item = (bool, &'a [u16])>,
    allowance: &Allowance<'_>,
) -> Metered<Vec<Ports>> {
    let (mut wanted, mut unwanted) = (None::<BTreeSet<u16>>, BTreeSet::new());
    for (is_negated, list) in lists {
        allowance.spend(list.len() * STEP)?;
        let list = list.iter().copied();
        match is_negated {
            true => unwanted.extend(list),
            false => {
                wanted = Some(
                    list.filter(|it| wanted.as_ref().is_none_or(|w| w.contains(it)))
                        .collect(),
                )
            }
        }
    }
    let range = |first, last| Ports::Range {
        protocol: Protocol::TCP,
        first,
        last,
    };
    if let Some(wanted) = wanted {
        return Ok(wanted
            .difference(&unwanted)
            .map(|&it| range(it, it))
            .collect());
    }
    let firsts = unwanted.iter().map(|it| it.checked_add(1));
    let lasts = unwanted.iter().map(|it| it.checked_sub(1));
    let gaps = [Some(0)]
        .into_iter()
        .chain(firsts)
        .zip(lasts.chain([Some(u16::MAX)]));
    let gaps = gaps.filter_map(|(first, last)| first.zip(last));
    Ok(gaps
        .filter(|(first, last)| first <= last)
        .map(|(first, last)| range(first, last))
        .collect())
}

/// A range with the holes in it. Without a range it is every address, and has no holes.
pub type Block = (Option<Cidr>, Vec<Cidr>);

/// The addresses that meet all of `lists`, each of which may be negated.
pub fn addresses<'a>(
    lists: impl Iterator<Item = (bool, &'a [Cidr])>,
    allowance: &Allowance<'_>,
) -> Metered<Vec<Block>> {
    let mut lists = lists.peekable();
    if lists.peek().is_none() {
        return Ok(vec![(None, Vec::new())]);
    }
    let (mut wanted, mut holes) = (Vec::from(all_addresses()), Vec::new());
    for (is_negated, list) in lists {
        allowance.spend(list.len() * STEP)?;
        if is_negated {
            holes.extend_from_slice(list);
            continue;
        }
        allowance.spend(wanted.len().saturating_mul(size_of_val(list)))?;
        let pairs = wanted
            .iter()
            .flat_map(|&one| list.iter().map(move |&other| (one, other)));
        let shared = pairs.filter(|(one, other)| one.overlaps(*other));
        wanted = shared
            .map(|(one, other)| if one.covers(other) { other } else { one })
            .collect();
    }
    allowance.spend(wanted.len().saturating_mul(holes.len() * size_of::<Cidr>()))?;
    wanted.retain(|&range| !holes.iter().any(|hole| hole.covers(range)));
    let block = |range: Cidr| {
        (
            Some(range),
            holes
                .iter()
                .copied()
                .filter(|&it| range.covers(it))
                .collect(),
        )
    };
    Ok(wanted.into_iter().map(block).collect())
}
