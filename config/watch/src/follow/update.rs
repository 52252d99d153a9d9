//! What a follower reports about its cluster.

use compact_str::format_compact;
use picket_export::{Key, Kind, NoticeKind};
use picket_model::{Name, Notice};

use super::budget::stored_size;
use super::object::ApiObject;
use crate::clock::UnixTime;

pub enum Update {
    /// All objects of a kind. `None` means that an optional kind cannot be read, and that the
    /// objects known so far stay.
    List(Kind, Option<Vec<ApiObject>>),
    Put(Box<ApiObject>),
    Delete(Key),
    /// Sets or clears the notice about one kind. The name is the notice's origin.
    Notice(Name, Option<Box<Notice>>),
    /// The updates so far describe the cluster as it was at this time or later.
    Confirmed(UnixTime),
    /// An attempt to list the whole cluster has ended, successfully or not.
    AttemptEnded,
}

impl Update {
    /// `kind` is a kind with its group, such as `CiliumNode.cilium.io`.
    pub fn notice(cluster: &str, kind: &str, notice: Option<(NoticeKind, String)>) -> Self {
        let origin = format_compact!("{kind} {cluster}/*");
        let notice = notice.map(|(kind, message)| Notice {
            kind: kind.as_str().into(),
            origin: origin.clone(),
            message,
        });
        Self::Notice(origin, notice.map(Box::new))
    }

    /// Sets or clears the notice that says why `kind` is not followed.
    pub fn unreadable(cluster: &str, kind: Kind, why: Option<String>) -> Self {
        let name = match kind.group() {
            "" => kind.name().into(),
            group => format!("{}.{group}", kind.name()),
        };
        let notice = why.map(|why| (NoticeKind::UnreadableKind, why));
        Self::notice(cluster, &name, notice)
    }

    /// Roughly how much memory the update holds.
    pub fn size(&self) -> usize {
        let contents = match self {
            Self::List(_, objects) => {
                let objects = objects.iter().flatten();
                objects.map(|object| stored_size(&object.json)).sum()
            }
            Self::Put(object) => stored_size(&object.json),
            Self::Delete(key) => key.namespace.len() + key.name.len(),
            Self::Notice(..) | Self::Confirmed(_) | Self::AttemptEnded => 0,
        };
        size_of::<Self>() + contents
    }
}

/// The kind in a notice's origin of the form `KIND CLUSTER/NAME`.
pub fn kind_in_origin<'a>(origin: &'a str, cluster: &str) -> Option<&'a str> {
    Some(origin.split_once(&format!(" {cluster}/"))?.0)
}
