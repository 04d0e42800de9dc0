//! Manual pages and shell completions, made from the command lines themselves.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_complete::Shell;
use vouchtime_auth::Role;
use vouchtime_daemon::identity::{key_server, proxy};

use crate::console;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Where to write, such as ~/.local/share
    dir: PathBuf,
}

/// Under each shell's usual folder.
const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "NAME"),
    (Shell::Zsh, "zsh/vendor-completions", "_NAME"),
    (Shell::Fish, "fish/vendor_completions.d", "NAME.fish"),
];

/// `tool` is the command line of `vouchtime` itself.
pub(crate) fn run(Arguments { dir }: &Arguments, tool: clap::Command) -> Result<()> {
    let daemons = Role::ALL.iter().map(|role| vouchtime_daemon::command(*role));
    let write = |mut command: clap::Command| -> io::Result<()> {
        let (name, pages) = (command.get_name().to_owned(), dir.join("man/man1"));
        fs::create_dir_all(&pages)?;
        clap_mangen::generate_to(command.clone(), pages)?;
        for (shell, folder, file) in COMPLETIONS {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, &name, &mut script);
            fs::create_dir_all(dir.join(folder))?;
            fs::write(dir.join(folder).join(file.replace("NAME", &name)), script)?;
        }
        Ok(())
    };
    daemons
        .chain([
            vouchtime_daemon::boundary_command(),
            vouchtime_daemon::gateway::command(),
            key_server::command(),
            proxy::command(),
            tool,
        ])
        .try_for_each(write)
        .with_context(|| format!("cannot write into {}", dir.display()))?;
    Ok(writeln!(console::Out, "Wrote manual pages and completions for bash, zsh and fish.")?)
}
