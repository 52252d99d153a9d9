//! The guest's root file system: what `.ci/guest` prepared, plus picket and an init script.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::Kernel;
use crate::Process;
use crate::tools::guest_folder;

/// Runs each line from the second serial port, and ends its output with a line that has its status.
const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc - /proc; mount -t sysfs - /sys; mount -t devtmpfs - /dev
# busybox prefers its own applet.
ip() { /bin/ip "$@"; }
ip link set lo up
exec </dev/ttyS1 >/dev/ttyS1 2>&1
stty raw -echo
while echo "<status $?>"; read -r command; do eval "$command" </dev/null; done
"#;

/// Adds picket, `setpriv` and their libraries to the folder `root`, and archives that. Symbols
/// would only slow the boot.
const PACK: &str = r#"set -e
strip -o root/bin/picket "$1"
cp "$(command -v setpriv)" root/bin
for library in $(ldd "$1" root/bin/setpriv | grep -o '\s/[^ ]*'); do cp --parents -L "$library" root; done
cd root
{ cat "$3/initramfs"; find . | "$2/busybox" cpio -o -H newc; } >../initramfs
"#;

pub fn kernel_folder(kernel: Kernel) -> Result<PathBuf> {
    Ok(guest_folder()?.join(match kernel {
        Kernel::New => "new",
        Kernel::Old => "old",
    }))
}

/// Writes the file `initramfs` in `folder`. The kernel unpacks its two archives in turn.
pub fn build(folder: &Path, kernel: Kernel, picket: &Path) -> Result<()> {
    fs::create_dir_all(folder.join("root/bin"))?;
    let init = folder.join("root/init");
    fs::write(&init, INIT)?;
    fs::set_permissions(&init, fs::Permissions::from_mode(0o755))?;
    let mut pack = Command::new("sh");
    pack.args(["-c", PACK, "pack"]).arg(picket);
    pack.arg(guest_folder()?).arg(kernel_folder(kernel)?);
    Process::spawn(pack.current_dir(folder))?.finish().map(drop)
}
