//! Scans one folder into its three trees: tracked files, ignored files and modes.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, DirEntry, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use git2::Oid;
use ignore::gitignore::Gitignore;

use super::file::{self, FILE_BYTES, Stamp, TemporaryAccess, stamp};
use super::listing::{Listing, MAX_DEPTH, list};
use super::{Scanner, Size, Totals, Walk, WorkspaceKind, holds_one_of};
use crate::error::{Error, Result};
use crate::workspace::filter;
use crate::workspace::objects::{object_name, object_version};
use crate::workspace::snapshot::{Attributes, FOLDER_ITSELF};
use crate::workspace::store::{Entries, Store, Version};
use crate::workspace::write::STAGING_PREFIX;

/// An ignored folder is stored whole or not at all, since half of a `node_modules` is of no use. Past these limits on
/// one such folder and on all ignored files, a snapshot only shows that something changed.
const IGNORED_FOLDER: Size = Size { files: 5000, bytes: 64 << 20 };
const ALL_IGNORED: Size = Size { files: 10_000, bytes: 128 << 20 };

/// How the entries of a folder are recorded.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Zone {
    /// The ignore rules decide.
    #[default]
    Tracked,
    /// The folder is ignored, but has tracked files in it.
    Mixed,
    /// The folder is ignored, and stored whole.
    Ignored,
    /// A git folder. The store takes over its objects as they are.
    Git,
}

/// Where one entry of a folder goes.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Zone(Zone),
    /// An ignored file or folder that is stored if the limits allow.
    WithinLimits,
}

/// One of a folder's trees.
#[derive(Default)]
pub(super) struct CachedTree {
    entries: Entries,
    /// `None` if there are no entries.
    pub tree: Option<Oid>,
}

impl CachedTree {
    fn update(&mut self, store: &Store, entries: Entries) -> Result<()> {
        if entries != self.entries {
            self.tree = (!entries.is_empty()).then(|| store.write_tree(&entries)).transpose()?;
            self.entries = entries;
        }
        Ok(())
    }
}

/// What the last scan saw in one folder.
#[derive(Default)]
pub(super) struct FolderCache {
    pub tracked: CachedTree,
    pub ignored: CachedTree,
    pub modes: CachedTree,
    status: Option<Status>,
    rules: Option<(Option<Stamp>, Gitignore)>,
    children: Children,
    /// The folder's device and inode, and its zone. If one changes, all below it is scanned again.
    identity: (u64, u64, Zone),
    /// The files in and below the folder.
    totals: Totals,
}

#[derive(Default)]
struct Children {
    files: HashMap<OsString, (Stamp, Version)>,
    folders: HashMap<OsString, FolderCache>,
    ignored_folders: HashMap<OsString, IgnoredFolder>,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Scanned,
    /// A marker in the folder says that a tool made it, so it counts as ignored.
    MadeByTool,
    Unreadable(ErrorKind),
}

#[derive(Default)]
struct IgnoredFolder {
    listing: Listing,
    /// `None` if it is too large to store.
    stored: Option<FolderCache>,
}

/// A folder whose scan is under way.
struct OpenFolder {
    zone: Zone,
    is_full_scan: bool,
    old: Children,
    new: Children,
    tracked: Entries,
    ignored: Entries,
    modes: Entries,
    /// True if the next scan must visit the folder even without an event.
    must_revisit: bool,
}

impl FolderCache {
    pub fn files_seen(&self) -> u64 {
        self.totals.tracked.files + self.totals.ignored.files
    }

    pub fn unreadable(&self) -> Option<ErrorKind> {
        match self.status {
            Some(Status::Unreadable(cause)) => Some(cause),
            _ => None,
        }
    }
}

impl Scanner {
    /// Brings `cache` up to date with the folder at `path`. With `is_full_scan`, no folder below it is skipped.
    pub(super) fn scan_folder(
        &self,
        path: &Path,
        cache: &mut FolderCache,
        mut zone: Zone,
        mut is_full_scan: bool,
        walk: &mut Walk,
    ) -> Result<()> {
        let before = walk.totals;
        if cache.status.is_some() && !is_full_scan && !walk.may_have_changed(path) {
            walk.totals.ignored = walk.totals.ignored + cache.totals.ignored;
            return walk.count_tracked(cache.totals.tracked);
        }
        let own = fs::metadata(path);
        let _readable = own.as_ref().ok().and_then(|own| TemporaryAccess::grant(path, own));
        let (listing, own) = match list(path, walk).and_then(|listing| Ok((listing, own?))) {
            Ok(found) => found,
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::NotFound | ErrorKind::NotADirectory
                ) =>
            {
                *cache =
                    FolderCache { status: Some(Status::Unreadable(error.kind())), ..FolderCache::default() };
                return Ok(());
            }
            Err(error) => return Err(Error::at(path)(error)),
        };
        let find = |wanted: &str| listing.iter().find(|(name, _)| name == wanted).map(|(_, entry)| entry);
        if zone == Zone::Tracked
            && path != self.root
            && filter::CACHE_MARKERS.iter().any(|name| find(name).is_some())
        {
            zone = Zone::Mixed;
            if !self.holds_tracked(path) {
                *cache = FolderCache { status: Some(Status::MadeByTool), ..FolderCache::default() };
                return Ok(());
            }
        }
        let identity = (own.dev(), own.ino(), zone);
        is_full_scan |= std::mem::replace(&mut cache.identity, identity) != identity;
        let rules_file = find(".gitignore").filter(|_| zone == Zone::Tracked);
        let stamp = rules_file.and_then(|entry| entry.metadata().ok()).map(|metadata| stamp(&metadata));
        is_full_scan |= cache.rules.take_if(|(known, _)| walk.reread_rules && *known != stamp).is_some();
        let read_rules = || match stamp {
            Some(_) => (stamp, filter::rules_in(path, &path.join(".gitignore"))),
            None => (None, Gitignore::empty()),
        };
        let (rules_stamp, rules) = cache.rules.get_or_insert_with(read_rules);
        let mut open = OpenFolder {
            zone,
            is_full_scan,
            old: std::mem::take(&mut cache.children),
            new: Children::default(),
            tracked: Vec::new(),
            ignored: Vec::new(),
            modes: vec![(FOLDER_ITSELF.into(), Attributes::of(&own).to_entry()?)],
            // The event for ignore rules that have changed and are not yet read will not come again.
            must_revisit: *rules_stamp != stamp,
        };
        let depth = walk.rules.len();
        walk.rules.extend((!rules.is_empty()).then(|| rules.clone()));
        // Files go first, so that a large folder cannot use up the room that a `.env` beside it needs.
        let (folders, files): (Vec<_>, Vec<_>) =
            listing.into_iter().partition(|(_, entry)| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        for (name, entry) in files.into_iter().chain(folders) {
            self.scan_entry(name, &entry, &mut open, walk)?;
        }
        walk.rules.truncate(depth);

        cache.tracked.update(&self.store, open.tracked)?;
        if self.is_in_place() {
            cache.ignored.update(&self.store, open.ignored)?;
            cache.modes.update(&self.store, open.modes)?;
        }
        cache.children = open.new;
        cache.status = Some(Status::Scanned);
        let since =
            |now: Size, then: Size| Size { files: now.files - then.files, bytes: now.bytes - then.bytes };
        cache.totals.tracked = since(walk.totals.tracked, before.tracked);
        cache.totals.ignored = since(walk.totals.ignored, before.ignored);
        if open.must_revisit
            && let Some(watch) = &mut walk.watch
        {
            watch.mark_dirty(path);
        }
        Ok(())
    }

    fn holds_tracked(&self, path: &Path) -> bool {
        self.tracked.holds(path) || holds_one_of(path, &self.wanted)
    }

    /// Where the entry at `path` goes, if it is recorded at all.
    fn place(&self, path: &Path, metadata: &Metadata, zone: Zone, walk: &Walk) -> Option<Place> {
        let name = path.file_name()?;
        let is_borrowed = || matches!(&self.coverage.kind, WorkspaceKind::Private { borrowed, .. } if borrowed.contains(path));
        if metadata.file_type().is_socket()
            || (metadata.is_dir() && path == self.data)
            || self.own_output.contains(&(metadata.dev(), metadata.ino()))
            || (metadata.is_dir()
                && name.as_encoded_bytes().starts_with(STAGING_PREFIX.as_bytes())
                && path.parent() == Some(&self.root))
            || (is_borrowed() && !self.tracked.holds(path))
        {
            return None;
        }
        let is_plain = metadata.is_dir() || metadata.is_file() || metadata.is_symlink();
        let is_ignored = || zone == Zone::Mixed || filter::is_ignored(&walk.rules, path, metadata.is_dir());
        let place = match zone {
            Zone::Git if name == "lfs" && path.with_file_name("config").is_file() => Place::WithinLimits,
            Zone::Git | Zone::Ignored => Place::Zone(zone),
            _ if name == ".git" => Place::Zone(Zone::Git),
            // Git refuses the name `.GIT` too.
            _ if !is_plain || name.eq_ignore_ascii_case(".git") => Place::WithinLimits,
            _ if !metadata.is_dir() && self.holds_tracked(path) => Place::Zone(Zone::Tracked),
            _ if !is_ignored() => Place::Zone(Zone::Tracked),
            _ if self.holds_tracked(path) => Place::Zone(Zone::Mixed),
            _ => Place::WithinLimits,
        };
        (self.is_in_place() || matches!(place, Place::Zone(Zone::Tracked | Zone::Mixed))).then_some(place)
    }

    fn scan_entry(
        &self,
        name: OsString,
        entry: &DirEntry,
        open: &mut OpenFolder,
        walk: &mut Walk,
    ) -> Result<()> {
        let (path, Ok(metadata)) = (entry.path(), entry.metadata()) else { return Ok(()) };
        let Some(place) = self.place(&path, &metadata, open.zone, walk) else { return Ok(()) };
        let entry = Entry { name, path, metadata };
        match place {
            _ if !entry.metadata.is_dir() => self.scan_file(entry, place, open, walk),
            Place::Zone(zone) if entry.path.components().count() < MAX_DEPTH => {
                self.scan_inner_folder(entry, zone, open, walk)
            }
            _ => self.scan_ignored_folder(entry, open, walk),
        }
    }

    fn scan_inner_folder(
        &self,
        entry: Entry,
        zone: Zone,
        open: &mut OpenFolder,
        walk: &mut Walk,
    ) -> Result<()> {
        let mut inner = open.old.folders.remove(&entry.name).unwrap_or_default();
        self.scan_folder(&entry.path, &mut inner, zone, open.is_full_scan, walk)?;
        open.add_folder(&entry, &inner, self.usual)?;
        let is_ignored = inner.status == Some(Status::MadeByTool);
        open.new.folders.insert(entry.name.clone(), inner);
        if is_ignored { self.scan_ignored_folder(entry, open, walk) } else { Ok(()) }
    }

    fn scan_ignored_folder(&self, entry: Entry, open: &mut OpenFolder, walk: &mut Walk) -> Result<()> {
        if !self.is_in_place() {
            return Ok(());
        }
        let mut folder = open.old.ignored_folders.remove(&entry.name).unwrap_or_default();
        let known = folder.listing.hash;
        let readable = TemporaryAccess::grant(&entry.path, &entry.metadata);
        folder.listing.update(&entry.path, entry.metadata.ino(), open.is_full_scan, walk);
        drop(readable);
        let Listing { hash, size, .. } = folder.listing;
        // A folder that has not changed stays stored or unstored, or it would seem to have changed.
        let is_stored = match known == hash {
            true => folder.stored.is_some(),
            false => {
                size.is_within(IGNORED_FOLDER)
                    && (folder.stored.is_some() || (walk.totals.ignored + size).is_within(ALL_IGNORED))
                    && entry.path.components().count() < MAX_DEPTH
            }
        };
        if is_stored {
            let inner = folder.stored.get_or_insert_default();
            self.scan_folder(&entry.path, inner, Zone::Ignored, open.is_full_scan, walk)?;
            open.add_folder(&entry, inner, self.usual)?;
        } else {
            folder.stored = None;
            open.add_unsaved(&entry, Version::unsaved(&hash.unwrap_or_default())?)?;
        }
        open.new.ignored_folders.insert(entry.name, folder);
        Ok(())
    }

    fn scan_file(&self, entry: Entry, place: Place, open: &mut OpenFolder, walk: &mut Walk) -> Result<()> {
        let Entry { name, path, metadata } = entry;
        let size = Size { files: 1, bytes: if metadata.len() <= FILE_BYTES { metadata.len() } else { 0 } };
        let is_tracked = place == Place::Zone(Zone::Tracked);
        let is_object = place == Place::Zone(Zone::Git)
            && metadata.is_file()
            && path.ancestors().nth(2).is_some_and(|above| above.ends_with("objects"))
            && object_name(&path).is_some();
        let old = open.old.files.remove(&name);
        let known = old
            .filter(|(known, version)| *known == stamp(&metadata) && !(is_tracked && version.is_unsaved()));
        if is_tracked {
            walk.count_tracked(size)?;
            // A write through another name of the file raises no event here.
            open.must_revisit |= metadata.nlink() > 1;
            walk.hard_link_changed |= metadata.nlink() > 1 && known.is_none();
        }
        let has_room = || {
            old.is_some_and(|(_, old)| !old.is_unsaved())
                || (walk.totals.ignored + size).is_within(ALL_IGNORED)
        };
        let version = match known {
            Some((_, version)) => version,
            None if is_object && self.store.import(&path, &metadata)? => object_version(&metadata)?,
            None if place == Place::WithinLimits && !has_room() => file::unsaved(&metadata)?,
            None => self.save(&path, &metadata, walk)?,
        };
        if matches!(place, Place::WithinLimits | Place::Zone(Zone::Ignored)) && !version.is_unsaved() {
            walk.totals.ignored = walk.totals.ignored + size;
        }
        if walk.has_settled(&metadata) {
            open.new.files.insert(name.clone(), (stamp(&metadata), version));
        }
        let attributes = Attributes::of(&metadata);
        if metadata.is_file()
            && !is_object
            && (version.is_unsaved() || attributes != self.usual.for_file(version))
        {
            open.modes.push((name.clone(), attributes.to_entry()?));
        }
        if is_tracked { &mut open.tracked } else { &mut open.ignored }.push((name, version));
        Ok(())
    }
}

struct Entry {
    name: OsString,
    path: PathBuf,
    metadata: Metadata,
}

impl OpenFolder {
    fn add_folder(&mut self, entry: &Entry, inner: &FolderCache, usual: Attributes) -> Result<()> {
        if inner.unreadable() == Some(ErrorKind::PermissionDenied) {
            return self.add_unsaved(entry, file::unsaved(&entry.metadata)?);
        }
        // A sandbox holds the place of a missing `.bogie` or hooks folder with an empty one that has the sticky bit.
        let is_empty = inner.modes.entries.len() == 1 && inner.tracked.tree.or(inner.ignored.tree).is_none();
        if is_empty && entry.metadata.mode() == usual.mode | 0o1000 {
            return Ok(());
        }
        let trees = [
            (&mut self.tracked, &inner.tracked),
            (&mut self.ignored, &inner.ignored),
            (&mut self.modes, &inner.modes),
        ];
        for (entries, inner) in trees {
            entries.extend(inner.tree.map(|tree| (entry.name.clone(), Version::folder(tree))));
        }
        Ok(())
    }

    /// Adds a folder whose files are not stored, as if it were one file.
    fn add_unsaved(&mut self, entry: &Entry, version: Version) -> Result<()> {
        self.ignored.push((entry.name.clone(), version));
        self.modes.push((entry.name.clone(), Attributes::of(&entry.metadata).to_entry()?));
        Ok(())
    }
}
