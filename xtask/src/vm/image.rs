//! The guest's file system: our programs, their peers, and the kernel's modules with the rig's own.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::packages::Tree;
use crate::command::{output_of, root};

const OURS: [&str; 6] = [
    "vouchtime",
    "vouchtime-boundary-clock",
    "vouchtime-gateway",
    "vouchtime-grandmaster",
    "vouchtime-transparent-clock",
    "vouchtime-slave",
];
const TOOLS: [&str; 8] =
    ["ptp4l", "wpa_supplicant", "phc_ctl", "phc2sys", "ip", "ethtool", "setpriv", "unshare"];
const LOADED_AT_BOOT: [&str; 5] = ["bridge", "bonding", "8021q", "veth", "broadcom"];
const FOR_MACSEC: [&str; 4] = ["ghash-generic", "gcm", "macsec", "tun"];
const LEAP_TABLE: &str = "/usr/share/zoneinfo/leap-seconds.list";
/// TAI has been 37 s ahead since 2017. The host's own table may have expired.
const LEAPS: &str = "#@ 9000000000\n3692217600 37\n";

/// A folder that becomes the initramfs.
struct Image<'a> {
    tree: &'a Tree,
    root: &'a Path,
    /// The modules so far, each after those that it needs.
    modules: Vec<String>,
}

/// Writes the initramfs to `to`, with our programs from the folder `programs`.
pub(super) fn build(tree: &Tree, programs: &Path, to: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut image = Image { tree, root: folder.path(), modules: Vec::new() };
    LOADED_AT_BOOT.iter().try_for_each(|name| image.add_kernel_module(name))?;
    let own = build_module(tree)?;
    image.add_dependencies(&own)?;
    image.put("modules/at-boot", image.modules.concat().as_bytes())?;
    image.put("modules/hwpair.ko", &own)?;
    image.add_kernel_module("e1000e")?;
    let loaded = image.modules.len();
    FOR_MACSEC.iter().try_for_each(|name| image.add_kernel_module(name))?;
    image.put("modules/for-macsec", image.modules[loaded..].concat().as_bytes())?;

    for name in TOOLS {
        let given = std::env::var_os("PTP4L").filter(|_| name == "ptp4l").map(PathBuf::from);
        image.add_program(name, &given.map_or_else(|| tree.tool(name), Ok)?)?;
    }
    OURS.iter().try_for_each(|name| image.add_program(name, &programs.join(name)))?;
    image.add_program("xtask", &std::env::current_exe()?)?;
    image.put("bin/busybox", &fs::read(tree.tool("busybox")?)?)?;
    image.put(LEAP_TABLE, LEAPS.as_bytes())?;
    image.put("etc/passwd", b"root:x:0:0::/:/bin/sh\n")?;
    image.put("init", &fs::read(root().join("xtask/rig/init.sh"))?)?;

    let mut pack = tree.busybox("sh -c")?;
    pack.arg("\"$0\" find . | \"$0\" cpio -o -H newc").arg(tree.tool("busybox")?);
    output_of(pack.current_dir(folder.path()).stdout(File::create(to)?)).map(drop)
}

/// Compiles `hwpair.c`, with the kernel's further warnings as errors.
fn build_module(tree: &Tree) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    fs::copy(root().join("xtask/rig/hwpair.c"), folder.path().join("hwpair.c"))?;
    fs::write(folder.path().join("Kbuild"), "obj-m := hwpair.o\nccflags-y := -Werror\n")?;
    let headers = tree.find("usr/src/linux-headers-*-amd64")?;
    let common = tree.find("usr/src/linux-headers-*-common")?;
    fs::write(headers.join("Makefile"), format!("include {}/Makefile\n", common.display()))?;
    let mut make = tree.with_libraries(Command::new("make"));
    make.arg("-C").arg(headers).arg(format!("M={}", folder.path().display()));
    output_of(make.args(["W=1", "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"]))
        .context("the rig's module needs make and gcc-12")?;
    Ok(fs::read(folder.path().join("hwpair.ko"))?)
}

impl Image<'_> {
    fn put(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        let path = self.root.join(name.trim_start_matches('/'));
        fs::create_dir_all(path.parent().context("no folder")?)?;
        fs::write(&path, bytes)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
        Ok(path)
    }

    fn add_program(&self, name: &str, from: &Path) -> Result<()> {
        let bytes = fs::read(from).with_context(|| format!("cannot read {}", from.display()))?;
        output_of(Command::new("strip").arg(self.put(&format!("tools/{name}"), &bytes)?))?;
        let listing = output_of(self.tree.with_libraries(Command::new("ldd")).arg(from))?;
        for library in listing.split_whitespace().filter(|word| word.starts_with('/')) {
            let place =
                Path::new(library).strip_prefix(self.tree.root()).unwrap_or(library.as_ref());
            self.put(&place.to_string_lossy(), &fs::read(library)?)?;
        }
        Ok(())
    }

    fn add_kernel_module(&mut self, name: &str) -> Result<()> {
        let place = format!("/modules/{}.ko", name.replace('-', "_"));
        if self.modules.iter().any(|known| known.trim_end() == place) {
            return Ok(());
        }
        let file = self.tree.find(&format!("kernel/*/{}.ko.xz", name.replace(['-', '_'], "?")))?;
        let unpacked = self.tree.busybox("xzcat")?.arg(file).output()?;
        ensure!(unpacked.status.success(), "cannot unpack the module {name}");
        self.add_dependencies(&unpacked.stdout)?;
        self.put(&place, &unpacked.stdout)?;
        self.modules.push(place + "\n");
        Ok(())
    }

    fn add_dependencies(&mut self, module: &[u8]) -> Result<()> {
        let listed =
            module.split(|byte| *byte == 0).find_map(|text| text.strip_prefix(b"depends="));
        let names = String::from_utf8_lossy(listed.unwrap_or_default());
        names.split_terminator(',').try_for_each(|name| self.add_kernel_module(name))
    }
}
