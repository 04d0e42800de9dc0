//! The tutorial's commands, typed into one shell, and the manual's links.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::daemons::in_a_lab;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn its_commands_end_in_a_revocation_and_a_report() {
    in_a_lab(|| {
        let blocks = include_str!("../../docs/learn/tutorial.md").split("```sh\n").skip(1);
        let script: String = blocks.map(|own| own.split("```").next().unwrap()).collect();
        let programs = Path::new(env!("CARGO_BIN_EXE_vouchtime")).parent().unwrap();
        let folder = tempfile::tempdir().unwrap();
        let mut shell = Command::new("timeout");
        shell.args([
            "200",
            "bash",
            "-e",
            "-c",
            &format!("trap 'jobs -p | xargs -r kill' EXIT\n{script}"),
        ]);
        shell.env("PATH", format!("{}:{}", programs.display(), env::var("PATH").unwrap()));
        let output = shell.current_dir(&folder).output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success(), "{said}{}", String::from_utf8_lossy(&output.stderr));
        let expected = [
            "stepped the clock by -",
            "slave pmu1: locked to gm, all is well",
            "All is well, as gm sees it.",
            "revoked (pmu0), blame: link between tc1 and pmu1",
            "All is not well.",
            "PROVEN: pmu1 was within 10.00 ms",
            "That limit was not proven.",
        ];
        expected.iter().for_each(|line| assert!(said.contains(line), "{line}\n{said}"));
        assert!(folder.path().join("report.html").exists());
    });
}

#[test]
fn every_link_of_the_manual_leads_to_a_page_and_a_heading() {
    let files = ["", "docs", "docs/learn"]
        .iter()
        .flat_map(|own| fs::read_dir(Path::new(ROOT).join(own)).unwrap());
    let pages: Vec<PathBuf> = files
        .map(|own| own.unwrap().path())
        .filter(|own| own.extension() == Some("md".as_ref()))
        .collect();
    let anchor = |heading: &str| -> String {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|own| own.is_alphanumeric() || "-_".contains(*own)).collect()
    };
    let mut broken = Vec::new();
    for page in &pages {
        let text = fs::read_to_string(page).unwrap();
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|own| own.split(')').next())
            .filter(|own| !own.contains(':'))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = |text: String| {
                text.lines().any(|own| own.starts_with('#') && anchor(own) == heading)
            };
            if !(target.exists()
                && (heading.is_empty() || fs::read_to_string(&target).is_ok_and(has_heading)))
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(pages.len() > 25 && broken.is_empty(), "{broken:#?}");
}
