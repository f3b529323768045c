//! How to get namespaces back where AppArmor or a container closes them.

use std::path::Path;

/// The profile that the Debian package installs. It confines nothing, and allows user namespaces.
const PROFILE: &str = include_str!("apparmor.profile");

/// What the user can do so that `executable` gets namespaces.
pub(super) fn cure(executable: &Path) -> String {
    let profile = PROFILE.replace("/usr/bin/bogie", &executable.to_string_lossy());
    let is_container = ["/run/.containerenv", "/.dockerenv"].iter().any(|mark| Path::new(mark).exists());
    let in_container = match is_container {
        true => {
            "In a container, the engine's options are the cause; with podman, add --security-opt 'unmask=/proc/*'. "
        }
        false => "",
    };
    format!(
        "{in_container}On Ubuntu 23.10 or later, AppArmor is the usual cause. To allow namespaces for this program alone, run:

sudo tee /etc/apparmor.d/bogie <<'END'
{profile}END
sudo apparmor_parser -r /etc/apparmor.d/bogie
"
    )
}
