//! Detects changes to the policy on disk.
//!
//! A [`Fingerprint`] decides whether it has changed, and inotify only says when to check. If
//! inotify misses a change, or the filesystem does not support it, the next poll finds the change.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::inotify::{AddWatchFlags as Events, InitFlags, Inotify, WatchDescriptor};

use super::open_writers;

/// The identity, size and time of last change of the policy, and of each file in it if it is a folder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint(Vec<[u64; 5]>);

impl Fingerprint {
    pub fn of(path: &Path) -> Self {
        let stamp = |file: Metadata| {
            [
                file.dev(),
                file.ino(),
                file.len(),
                file.ctime() as u64,
                file.ctime_nsec() as u64,
            ]
        };
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        let paths = entries.map(|entry| entry.path()).chain([path.into()]);
        Self(paths.flat_map(fs::metadata).map(stamp).collect())
    }
}

pub struct Watch {
    path: PathBuf,
    /// `None` when the user has no inotify instances left.
    inotify: Option<Inotify>,
    watches: Vec<WatchDescriptor>,
    /// For a policy that is one file: the watch and name that identify its events.
    file: Vec<(WatchDescriptor, Option<OsString>)>,
    written_and_not_closed: bool,
}

impl Watch {
    pub fn new(path: &Path) -> Self {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)
            .map_err(io::Error::from)
            .inspect_err(|error| {
                log::warn!(
                    "cannot watch the policy ({error}), so changes apply more slowly; \
                     raise fs.inotify.max_user_instances"
                );
            });
        let mut watch = Self {
            path: path.into(),
            inotify: inotify.ok(),
            watches: Vec::new(),
            file: Vec::new(),
            written_and_not_closed: false,
        };
        watch.follow();
        watch
    }

    /// Readable when [`Watch::take_events`] has something to take.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// Moves the watches to whatever the path resolves to now.
    pub fn follow(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let events = Events::IN_MODIFY
            | Events::IN_CLOSE_WRITE
            | Events::IN_ATTRIB
            | Events::IN_CREATE
            | Events::IN_DELETE
            | Events::IN_MOVE
            | Events::IN_MOVE_SELF;
        let add = |path: &Path| inotify.add_watch(path, events).ok();

        // The folder is watched as well as the file, to see a new file from its first write.
        let target = fs::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone());
        let name = target.file_name().map(OsString::from);
        self.file.clear();
        self.file.extend(add(&target).map(|watch| (watch, None)));
        self.file
            .extend(target.parent().and_then(add).map(|watch| (watch, name)));

        let links = self.path.ancestors().filter(|path| path.is_symlink());
        let mut watches: Vec<_> = links.filter_map(Path::parent).filter_map(add).collect();
        watches.extend(self.file.iter().map(|(watch, _)| watch));
        for &stale in self.watches.iter().filter(|watch| !watches.contains(watch)) {
            // The kernel has removed it already if its file is gone.
            let _ = inotify.rm_watch(stale);
        }
        self.watches = watches;
    }

    /// Whether any event calls for a check. A write does not, until its file is closed.
    pub fn take_events(&mut self) -> bool {
        let Some(inotify) = &self.inotify else {
            return false;
        };
        let mut needs_check = false;
        while let Ok(events) = inotify.read_events() {
            for event in events {
                needs_check |= event.mask != Events::IN_MODIFY;
                let about_the_file = self.file.contains(&(event.wd, event.name));
                if about_the_file && event.mask != Events::IN_ATTRIB {
                    self.written_and_not_closed = event.mask == Events::IN_MODIFY;
                }
            }
        }
        needs_check
    }

    /// Whether the policy is one file, and a writer has it open. The first part of a hand-written
    /// policy can be valid and allow more than the whole.
    pub fn is_being_written(&self) -> bool {
        self.path.is_file()
            && open_writers::has_writer(&self.path).unwrap_or(self.written_and_not_closed)
    }

    /// For SIGHUP: treats the file as complete where the kernel cannot be asked.
    pub fn assume_closed(&mut self) {
        self.written_and_not_closed = false;
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::symlink;

    use super::*;

    /// Makes a change, which inotify must report and the fingerprint confirm.
    #[track_caller]
    fn notices(watch: &mut Watch, change: impl FnOnce() -> io::Result<()>) {
        watch.follow();
        watch.take_events();
        let before = Fingerprint::of(&watch.path);
        change().unwrap();
        assert!(watch.take_events(), "no event");
        assert_ne!(Fingerprint::of(&watch.path), before);
    }

    #[test]
    fn every_way_of_saving_a_file_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let [path, new] = ["policy.toml", "new"].map(|name| folder.path().join(name));
        let mut watch = Watch::new(&path);
        notices(&mut watch, || fs::write(&path, "a"));
        notices(&mut watch, || fs::write(&path, "bb"));
        fs::write(&new, "cc").unwrap();
        notices(&mut watch, || fs::rename(&new, &path));
        notices(&mut watch, || fs::remove_file(&path));
    }

    #[test]
    fn a_folder_is_followed_when_it_or_a_link_to_it_is_replaced() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        for folder in ["one/policy", "two/policy", "spare"] {
            fs::create_dir_all(at(folder)).unwrap();
        }
        symlink("one", at("current")).unwrap();
        symlink("two", at("next")).unwrap();
        let mut watch = Watch::new(&at("current/policy"));

        notices(&mut watch, || fs::write(at("one/policy/index.toml"), "a"));
        notices(&mut watch, || fs::rename(at("next"), at("current")));
        notices(&mut watch, || fs::write(at("two/policy/index.toml"), "b"));
        notices(&mut watch, || fs::rename(at("two/policy"), at("old")));
        notices(&mut watch, || fs::rename(at("spare"), at("two/policy")));
        notices(&mut watch, || fs::write(at("two/policy/index.toml"), "c"));
    }

    #[test]
    fn a_file_is_being_written_until_it_is_closed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("policy.toml");
        let mut watch = Watch::new(&path);
        let mut writer = fs::File::create(&path).unwrap();
        writer.write_all(b"half").unwrap();

        watch.take_events();
        assert!(watch.written_and_not_closed);
        assert!(watch.is_being_written());
        assert!(
            Watch::new(&path).is_being_written(),
            "also if it was opened first"
        );

        drop(writer);
        watch.take_events();
        assert!(!watch.written_and_not_closed);
        assert!(!watch.is_being_written());
    }
}
