//! Debian packages.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{cargo, output_of, root, succeed};
use crate::toolchain::{Architecture, Toolchain};

pub(crate) const ROLES: [&str; 7] = [
    "grandmaster",
    "transparent-clock",
    "slave",
    "boundary-clock",
    "gateway",
    "key-server",
    "proxy",
];
const CAPABILITIES: &str = "CAP_NET_RAW CAP_NET_ADMIN CAP_NET_BIND_SERVICE";
const IDENTITY: &str = include_str!("../debian/identity.service");
const SCRIPTS: [(&str, &str); 3] = [
    ("postinst", include_str!("../debian/postinst")),
    ("prerm", include_str!("../debian/prerm")),
    ("postrm", include_str!("../debian/postrm")),
];

pub(crate) fn run(architectures: &[Architecture]) -> Result<()> {
    // This machine's own build writes the manuals.
    succeed(&mut cargo("build --locked --release"))?;
    for architecture in architectures {
        let toolchain = Toolchain::find(*architecture)?;
        succeed(&mut toolchain.cargo("build --locked --release"))?;
        let own = root().join("target/release/vouchtime");
        let package = package(
            &toolchain,
            *architecture,
            &toolchain.release_folder(),
            &own,
            &root().join("target/dist"),
        )?;
        println!("{}", package.canonicalize()?.display());
    }
    Ok(())
}

/// A clock and each of the others have folders of their own, since they run side by side.
fn unit(role: &str) -> String {
    let (purpose, manual, folder, own) = match role {
        "gateway" => (
            "protected GOOSE, sampled values and MMS",
            "gateway",
            "vouchtime/gateway",
            include_str!("../debian/gateway.service"),
        ),
        "key-server" => {
            ("keys for the names of a site's devices", "identity", "vouchtime/key-server", IDENTITY)
        }
        "proxy" => {
            ("TLS with names in place of certificates", "identity", "vouchtime/proxy", IDENTITY)
        }
        _ => (
            "signed precision time",
            "operations",
            "vouchtime",
            include_str!("../debian/clock.service"),
        ),
    };
    let (capabilities, families, nice) = match role {
        "key-server" | "proxy" => ("CAP_NET_BIND_SERVICE".into(), "", "0"),
        "grandmaster" | "slave" | "boundary-clock" => {
            (format!("{CAPABILITIES} CAP_SYS_TIME"), "AF_PACKET ", "-10")
        }
        _ => (CAPABILITIES.into(), "AF_PACKET ", "-10"),
    };
    let keys = match role {
        "boundary-clock" => {
            "/etc/vouchtime -maxdepth 2 ( -path /etc/vouchtime/downstream/* -o ! -path /etc/vouchtime/*/* )"
        }
        _ => "/etc/@FOLDER@ -maxdepth 1",
    };
    let values = [
        ("@KEYS@", keys),
        ("@OWN@", own),
        ("@ROLE@", role),
        ("@PURPOSE@", purpose),
        ("@MANUAL@", manual),
        ("@FOLDER@", folder),
        ("@CAPABILITIES@", &capabilities),
        ("@FAMILIES@", families),
        ("@NICE@", nice),
    ];
    values.iter().fold(include_str!("../debian/unit.service").into(), |text, (name, value)| {
        text.replace(name, value)
    })
}

/// Packs the programs in `built` into a file in `into`. `tool` is a `vouchtime` that runs here.
pub(crate) fn package(
    toolchain: &Toolchain,
    architecture: Architecture,
    built: &Path,
    tool: &Path,
    into: &Path,
) -> Result<PathBuf> {
    let staging = tempfile::tempdir()?;
    let (tree, docs) = (staging.path(), staging.path().join("usr/share/doc/vouchtime"));
    let write = |path: &str, mode: u32, text: &str| {
        let path = tree.join(path);
        fs::create_dir_all(path.parent().context("no folder")?)?;
        fs::write(&path, text)?;
        anyhow::Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
    };

    let mut libc = 0;
    [
        "usr/bin",
        "etc/vouchtime/gateway",
        "etc/vouchtime/key-server",
        "etc/vouchtime/proxy",
        "usr/share/doc",
    ]
    .into_iter()
    .try_for_each(|folder| fs::create_dir_all(tree.join(folder)))?;
    for program in
        ROLES.map(|role| format!("vouchtime-{role}")).into_iter().chain(["vouchtime".into()])
    {
        succeed(
            toolchain
                .binutil("strip")
                .arg(built.join(&program))
                .arg("-o")
                .arg(tree.join("usr/bin").join(&program)),
        )?;
        let headers = output_of(toolchain.binutil("objdump").arg("-p").arg(built.join(&program)))?;
        let versions = headers
            .split_whitespace()
            .filter_map(|word| word.strip_prefix("GLIBC_2.")?.split('.').next()?.parse().ok());
        libc = versions.fold(libc, u32::max);
    }
    for role in ROLES {
        write(&format!("lib/systemd/system/vouchtime-{role}.service"), 0o644, &unit(role))?;
    }
    write("lib/udev/rules.d/60-vouchtime.rules", 0o644, include_str!("../debian/udev.rules"))?;
    output_of(Command::new(tool).arg("manuals").arg(tree.join("usr/share")))?;
    succeed(
        Command::new("gzip")
            .args(["-9", "--no-name", "--recursive"])
            .arg(tree.join("usr/share/man")),
    )?;
    for (from, to) in [
        ("docs", ""),
        ("configs", "examples"),
        ("README.md", "README.md"),
        ("SECURITY.md", "SECURITY.md"),
        ("CONTRIBUTING.md", "CONTRIBUTING.md"),
    ] {
        succeed(
            Command::new("cp")
                .args(["--recursive", "--no-target-directory"])
                .arg(root().join(from))
                .arg(docs.join(to)),
        )?;
    }
    fs::copy(root().join("CHANGELOG.md"), docs.join("changelog"))?;
    succeed(Command::new("gzip").args(["-9", "--no-name"]).arg(docs.join("changelog")))?;
    let licence = fs::read_to_string(root().join("LICENSE-MIT"))?;
    let choice = "vouchtime is under the MIT licence below or, at your choice, /usr/share/common-licenses/Apache-2.0.";
    write("usr/share/doc/vouchtime/copyright", 0o644, &format!("{choice}\n\n{licence}"))?;

    let size = output_of(Command::new("du").args(["--summarize", "-k"]).arg(tree))?;
    let version = env!("CARGO_PKG_VERSION");
    let control = include_str!("../debian/control")
        .replace("@VERSION@", version)
        .replace("@ARCHITECTURE@", architecture.debian())
        .replace("@SIZE@", size.split_whitespace().next().unwrap_or("0"))
        .replace("@LIBC@", &format!("2.{libc}"));
    write("DEBIAN/control", 0o644, &control)?;
    SCRIPTS
        .into_iter()
        .try_for_each(|(name, script)| write(&format!("DEBIAN/{name}"), 0o755, script))?;
    succeed(Command::new("chmod").args(["--recursive", "u=rwX,go=rX"]).arg(tree))?;

    fs::create_dir_all(into)?;
    let package = into.join(format!("vouchtime_{version}_{}.deb", architecture.debian()));
    output_of(
        Command::new("dpkg-deb")
            .args(["--root-owner-group", "-Zgzip", "--build"])
            .arg(tree)
            .arg(&package),
    )
    .context("this needs Debian's dpkg")?;
    Ok(package)
}
