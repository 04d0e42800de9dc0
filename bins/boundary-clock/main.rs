//! `vouchtime-boundary-clock`.

fn main() -> std::process::ExitCode {
    vouchtime_daemon::boundary_clock()
}
