//! Lists a set of kinds that are used together or not at all.

use anyhow::Result;
use picket_export::Kind;

use super::list::{self, Cursor, Listing};
use super::object::ApiObject;
use super::session::{Session, Unreachable};
use super::update::Update;
use crate::api::{is_only_for_plugin, plugin, resource_name};

/// How to follow a kind after it has been listed.
pub enum Next {
    Watch(Cursor),
    AwaitInstallation,
    AwaitAccess,
    /// It is not used until something changes for another kind of its set.
    Idle,
}

#[derive(Default)]
pub struct Listed {
    pub updates: Vec<Update>,
    /// For each kind, how to follow it, or why it could not be listed.
    pub kinds: Vec<(Kind, Result<Next>)>,
}

/// Lists `kinds`. If one cannot be read, the objects known so far stay, of the others too.
pub async fn list(session: &Session<'_>, kinds: &[Kind]) -> Listed {
    let (mut listed, mut listings) = (Listed::default(), Vec::new());
    let cluster = &session.cluster.name;
    let mut kinds = kinds.to_vec();
    // Such a kind is listed only if the others show that the plugin is installed.
    kinds.sort_by_key(|&kind| is_only_for_plugin(kind));
    for kind in kinds {
        let is_missing = |(_, it): &(_, Result<_>)| matches!(it, Ok(Listing::NotInstalled));
        if is_only_for_plugin(kind) && listings.iter().all(is_missing) {
            let notice = Update::unreadable(cluster, kind, None);
            (listed.updates).extend([Update::List(kind, Some(Vec::new())), notice]);
            listed.kinds.push((kind, Ok(Next::Idle)));
            continue;
        }
        match list::list(session, kind).await {
            Err(why) if why.is::<Unreachable>() => {
                let kinds = vec![(kind, Err(why))];
                return Listed { kinds, ..listed };
            }
            listing => listings.push((kind, listing)),
        }
    }
    let is_whole = (listings.iter())
        .all(|(_, it)| matches!(it, Ok(Listing::Served(..) | Listing::NotInstalled)));
    let unreadable = listings.iter().find_map(|(kind, listing)| match listing {
        Ok(Listing::Unreadable(why)) => Some(format!("{}: {why}", resource_name(*kind))),
        _ => None,
    });
    for (kind, listing) in listings {
        let (objects, why, next) = match listing {
            Err(why) => {
                listed.kinds.push((kind, Err(why)));
                continue;
            }
            Ok(Listing::Served(..)) if !is_whole => {
                let why = unreadable.as_ref().map(|it| format!("they also need {it}"));
                (None, why.map(|why| with_effect(kind, why)), Next::Idle)
            }
            Ok(listing) => split(kind, listing),
        };
        let notice = Update::unreadable(cluster, kind, why);
        listed.updates.extend([Update::List(kind, objects), notice]);
        listed.kinds.push((kind, Ok(next)));
    }
    listed
}

/// The objects unless the kind is unreadable, the text of its notice, and how to follow it.
pub fn split(kind: Kind, listing: Listing) -> (Option<Vec<ApiObject>>, Option<String>, Next) {
    match listing {
        Listing::Served(objects, cursor) => (Some(objects), None, Next::Watch(cursor)),
        Listing::NotInstalled => (Some(Vec::new()), None, Next::AwaitInstallation),
        Listing::Unreadable(why) => (None, Some(with_effect(kind, why)), Next::AwaitAccess),
    }
}

fn with_effect(kind: Kind, why: String) -> String {
    match plugin(kind) {
        Some(name) => format!("the border does not follow {name}'s policies, because {why}"),
        None => why,
    }
}
