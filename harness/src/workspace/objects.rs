//! The store's objects in bulk: those that it takes over from the user's repository, and its own packs.
//!
//! A tracked file that has not changed is in the repository already, so the store copies the repository's packs and
//! does not compress each file anew. The copies also bring back the history after `rm -rf .git`.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use git2::{ObjectType, Oid};

use super::files::{for_each_in_parallel, is_real_folder, open_no_follow};
use super::store::{Store, UNSAVED, Version};
use crate::error::{Error, LogFailure, Result};

/// A hard link is no guard against a program that overwrites the file, so objects are copied up to these limits, and
/// linked only beyond them.
const MOST_COPIED_FILES: usize = 2000;
const LARGEST_COPIED_BYTES: u64 = 512 << 20;
/// The store is packed when its loose objects number or weigh more than this.
const MOST_LOOSE_OBJECTS: usize = 4000;
const MOST_LOOSE_BYTES: u64 = 8 << 20;

/// The end of `path` from within the object folder, if `path` names a loose object or a file of a pack.
pub(super) fn object_name(path: &Path) -> Option<PathBuf> {
    let (folder, name) = (path.parent()?.file_name()?.to_str()?, path.file_name()?.to_str()?);
    let is_hex =
        |text: &str, length| text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_loose = is_hex(folder, 2) && is_hex(name, 38);
    let is_packed = folder == "pack"
        && !name.starts_with(['.', 't'])
        && [".pack", ".idx", ".rev", ".bitmap"].iter().any(|ending| name.ends_with(ending));
    (is_loose || is_packed).then(|| Path::new(folder).join(name))
}

/// The files of the objects in the object folder `objects`.
pub(super) fn object_files(objects: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = |folder: &Path| {
        is_real_folder(folder).then(|| fs::read_dir(folder)).into_iter().flatten().flatten().flatten()
    };
    let folders = entries(objects).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let files = folders.flat_map(move |folder| entries(&folder.path()));
    files.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file())).map(|entry| entry.path())
}

/// The version of an object's file. Its id spells out the file's size and time.
pub(super) fn object_version(metadata: &Metadata) -> Result<Version> {
    let time = [metadata.mtime() as u32, metadata.mtime_nsec() as u32, 0].map(u32::to_be_bytes);
    let id = Oid::from_bytes(&[&metadata.len().to_be_bytes(), time.as_flattened()].concat())?;
    Ok(Version { mode: UNSAVED, id })
}

pub(super) fn object_size(version: Version) -> u64 {
    version.id.as_bytes().first_chunk().copied().map_or(0, u64::from_be_bytes)
}

impl Store {
    /// Takes over the objects in the object folder `objects` that the store lacks.
    pub(super) fn import_all(&self, objects: &Path) -> Result<()> {
        let is_new =
            |file: &PathBuf| object_name(file).is_some_and(|name| !self.imported.join(name).exists());
        let files = Vec::from_iter(object_files(objects).filter(is_new));
        let (imported, are_many) = (&self.imported, files.len() > MOST_COPIED_FILES);
        for_each_in_parallel(&files, |file| {
            import(imported, file, are_many && file.extension().is_none()).map(drop)
        })
    }

    /// Takes over the object at `file` unless the store has it, and returns false if the file is damaged.
    pub(super) fn import(&self, file: &Path, metadata: &Metadata) -> Result<bool> {
        let kept = self.imported.join(object_name(file).unwrap_or_default()).metadata();
        match kept {
            Ok(kept) => Ok(kept.len() == metadata.len() || is_sound(file)),
            Err(_) => import(&self.imported, file, false),
        }
    }

    /// Makes the object file at `path` as it was in `version`, if it is missing or damaged.
    pub(super) fn restore_object(&self, path: &Path, version: Version) -> io::Result<()> {
        let kept = self.imported.join(object_name(path).unwrap_or_default());
        let is_loose = path.extension().is_none();
        let is_there = path.symlink_metadata().is_ok_and(|found| found.is_file());
        if is_there && is_loose && is_sound(path) {
            return Ok(());
        }
        if !is_sound(&kept) || (!is_loose && kept.metadata()?.len() != object_size(version)) {
            return Err(io::Error::other("it was overwritten, and the store had only a link to it"));
        }
        if is_there && have_same_content(&kept, path) { Ok(()) } else { copy(&kept, path) }
    }

    /// Drops a damaged object that was taken over, so that it can be stored anew.
    pub(super) fn forget_import(&self, id: Oid) {
        let name = id.to_string();
        fs::remove_file(self.imported.join(&name[..2]).join(&name[2..])).or_log("to drop a damaged object");
    }

    /// Moves the loose objects into a pack, where each version of a file costs only its difference from another. It
    /// does nothing while they are few and small.
    pub fn pack_if_due(&self) -> Result<()> {
        let objects = self.git.path().join("objects");
        let loose = Vec::from_iter(object_files(&objects).filter_map(|file| Some((loose_id(&file)?, file))));
        let bytes: u64 =
            loose.iter().filter_map(|(_, file)| file.metadata().ok()).map(|file| file.len()).sum();
        if loose.len() <= MOST_LOOSE_OBJECTS && bytes <= MOST_LOOSE_BYTES {
            return Ok(());
        }
        let lock = File::open(&objects).map_err(Error::at(&objects))?;
        if lock.try_lock().is_err() {
            return Ok(());
        }
        self.write_pack(loose.iter().map(|(id, _)| *id))?;
        for (_, file) in loose {
            fs::remove_file(file).or_log("to remove an object that has been packed");
        }
        Ok(())
    }

    /// Writes a pack of the objects `ids` to disk, so that their other copies can go.
    pub(super) fn write_pack(&self, ids: impl IntoIterator<Item = Oid>) -> Result<()> {
        let objects = self.git.path().join("objects");
        let mut pack = self.git.packbuilder()?;
        pack.set_threads(0);
        ids.into_iter().try_for_each(|id| pack.insert_object(id, None))?;
        pack.write(&objects.join("pack"), 0o400)?;
        for file in object_files(&objects).filter(|file| file.extension().is_some()) {
            File::open(&file).and_then(|file| file.sync_all()).map_err(Error::at(&file))?;
        }
        Ok(())
    }
}

/// Returns false, and takes nothing, if the file is damaged. One that `prefers_link` is not examined.
fn import(imported: &Path, file: &Path, prefers_link: bool) -> Result<bool> {
    if !prefers_link && !is_sound(file) {
        return Ok(false);
    }
    let target = imported.join(object_name(file).unwrap_or_default());
    let prefers_link = prefers_link || file.metadata().is_ok_and(|file| file.len() > LARGEST_COPIED_BYTES);
    match if prefers_link { link_or_copy(file, &target) } else { copy(file, &target) } {
        // Git may have packed the object meanwhile, and one that cannot be read is of no use to git either.
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {
            Ok(false)
        }
        outcome => outcome.map(|()| true).map_err(Error::at(&target)),
    }
}

/// The id that the path of a loose object gives it.
pub(super) fn loose_id(file: &Path) -> Option<Oid> {
    Oid::from_str(&object_name(file)?.to_str()?.replace('/', "")).ok()
}

/// The id that a loose object should have, given its header and content.
fn hash_of_loose(bytes: &[u8]) -> Option<Oid> {
    let (header, content) = bytes.split_once_str(b"\0")?;
    let (kind, size) = header.to_str().ok()?.split_once(' ')?;
    Oid::hash_object(ObjectType::from_str(kind)?, content).ok().filter(|_| size == content.len().to_string())
}

/// Whether a loose object has the hash that names it, or the file of a pack starts as it should.
fn is_sound(path: &Path) -> bool {
    let read = || {
        let mut file = open_no_follow(path)?;
        if path.extension().is_none() {
            let mut bytes = Vec::new();
            flate2::read::ZlibDecoder::new(file).take(LARGEST_COPIED_BYTES).read_to_end(&mut bytes)?;
            return Ok(hash_of_loose(&bytes).is_some_and(|hash| Some(hash) == loose_id(path)));
        }
        let mut start = [0; 32];
        file.read_exact(&mut start)?;
        io::Result::Ok([b"PACK", b"\xfftOc", b"RIDX", b"BITM"].iter().any(|magic| start.starts_with(*magic)))
    };
    read().unwrap_or(false)
}

/// Gives the object `file` the further name `target`, or copies it there if that cannot be.
pub(super) fn link_or_copy(file: &Path, target: &Path) -> io::Result<()> {
    match fs::hard_link(file, target) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => copy(file, target),
        _ => Ok(()),
    }
}

/// Copies an object's file, so that `target` is whole or is not there.
pub(super) fn copy(file: &Path, target: &Path) -> io::Result<()> {
    let mut source = open_no_follow(file)?;
    let folder = target.parent().unwrap_or(target);
    fs::create_dir_all(folder)?;
    let mut copy =
        tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o444)).tempfile_in(folder)?;
    io::copy(&mut source, copy.as_file_mut())?;
    Ok(copy.persist(target).map(drop)?)
}

fn have_same_content(one: &Path, other: &Path) -> bool {
    let compare = || {
        let (mut one, mut other) = (File::open(one)?, File::open(other)?);
        loop {
            let (mut ones, mut others) = (Vec::new(), Vec::new());
            one.by_ref().take(1 << 20).read_to_end(&mut ones)?;
            other.by_ref().take(1 << 20).read_to_end(&mut others)?;
            if ones != others || ones.is_empty() {
                return io::Result::Ok(ones == others);
            }
        }
    };
    compare().unwrap_or(false)
}
