//! Runs every command of `docs/tutorial.md` in one shell, and checks the output that the page shows.

use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use pcap_tests::live::picket;
use picket_lab::{Netns, needs, wait_for};

const PAGE: &str = include_str!("../../../docs/tutorial.md");
/// The script prints this, and the exit status, after each command.
const END: &str = "\u{1e}";

struct Step {
    command: String,
    output: String,
}

/// The commands of the page's `console` blocks. Each starts with `$ `, and may have a here-document.
fn steps() -> Vec<Step> {
    let mut steps = Vec::<Step>::new();
    for block in PAGE.split("```").skip(1).step_by(2) {
        let (language, body) = block.split_once('\n').expect("a block has lines");
        if language == "text" {
            continue;
        }
        assert_eq!(language, "console", "this block would not be run: {body}");
        for text in format!("\n{body}").split("\n$ ").skip(1) {
            let text = format!("{}\n", text.trim_end());
            let end = if text.contains("<<EOF\n") {
                "\nEOF\n"
            } else {
                "\n"
            };
            let (command, output) = text.split_at(text.find(end).expect("it ends") + end.len());
            steps.push(Step {
                command: command.into(),
                output: output.into(),
            });
        }
    }
    steps
}

/// Whether `output` is `shown`, in which `...` stands for any text.
fn matches(shown: &str, output: &str) -> bool {
    let Some((start, rest)) = shown.split_once("...") else {
        return shown == output;
    };
    let ends =
        |tail: &str| (0..=tail.len()).any(|at| tail.get(at..).is_some_and(|it| matches(rest, it)));
    output.strip_prefix(start).is_some_and(ends)
}

#[test]
fn every_command_of_the_tutorial_prints_what_the_page_shows() -> Result<()> {
    needs!(root, "ip", "ss", "ethtool", "curl", "python3", "unshare");
    let (steps, folder) = (steps(), tempfile::tempdir()?);
    // `ip netns` keeps its names in /run, which is private to this shell's mount namespace.
    let mut script = "exec 2>&1; mount -t tmpfs tmpfs /run || exit\n".to_owned();
    for step in &steps {
        script += &format!("{}printf '{END}%s{END}' $?\n", step.command);
    }
    fs::write(folder.path().join(".script"), script)?;
    let picket_folder = picket().parent().context("the binary is in a folder")?;
    let path = format!("{}:{}", picket_folder.display(), env::var("PATH")?);

    // In a PID namespace, the background jobs end with the shell.
    let mut command = Command::new("unshare");
    command.args("--pid --kill-child --mount-proc bash .script".split(' '));
    command.env_clear().env("PATH", path).current_dir(&folder);
    let shell = Netns::new()?.spawn(&mut command)?;

    for (at, Step { command, output }) in steps.iter().enumerate() {
        wait_for(command, || {
            shell.stdout().matches(END).count() >= 2 * at + 2
        })
        .with_context(|| shell.stdout() + &shell.stderr())?;
        let all = shell.stdout();
        let parts: Vec<_> = all.split(END).collect();
        let (printed, status) = (parts[2 * at], parts[2 * at + 1]);
        ensure!(
            matches(output, printed),
            "$ {command}printed:\n{printed}\nand not:\n{output}"
        );
        // `plan` exits with 1 when it finds a change.
        let expected = if command.starts_with("picket plan") {
            "1"
        } else {
            "0"
        };
        ensure!(status == expected, "$ {command}exited with {status}");
    }
    ensure!(steps.len() > 20, "the page has lost its commands");
    Ok(())
}
