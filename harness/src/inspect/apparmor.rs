//! How to get namespaces back on Ubuntu, where AppArmor closes them to programs that have no profile.

use std::path::Path;

/// The commands that give `executable` a profile which confines nothing and allows user namespaces.
pub(super) fn cure(executable: &Path) -> String {
    let path = executable.display();
    format!(
        "On Ubuntu 23.10 or later, AppArmor is the usual cause. To allow namespaces for this program alone, run:

sudo tee /etc/apparmor.d/bogie <<'END'
abi <abi/4.0>,
include <tunables/global>
profile bogie \"{path}\" flags=(unconfined) {{
  userns,
}}
END
sudo apparmor_parser -r /etc/apparmor.d/bogie
"
    )
}
