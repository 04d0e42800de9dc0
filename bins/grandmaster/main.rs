//! `vouchtime-grandmaster`.

fn main() -> std::process::ExitCode {
    vouchtime_daemon::main(vouchtime_auth::Role::Grandmaster)
}
