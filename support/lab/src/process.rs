//! Child processes that cannot outlive their owner.
//!
//! The kernel's parent-death signal follows the *thread* that forked, so each child is started by
//! a thread that lasts exactly as long as its [`Process`]. Output goes to unnamed files, so a child
//! never blocks on a full pipe and nothing is left on disk.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc;
use std::{io, mem, thread};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getppid};

use crate::{Netns, wait_for};

/// A running program. Dropping it kills the program.
#[derive(Debug)]
pub struct Process {
    name: String,
    child: Child,
    stdout: File,
    stderr: File,
    _parent_thread: mpsc::Sender<()>,
}

impl Netns {
    /// Starts a program inside the namespace, as `ip netns exec` would.
    pub fn spawn(&self, command: &mut Command) -> Result<Process> {
        Process::start(Some(self), command)
    }

    /// Runs a command line, split at white space, to its end and returns its standard output.
    pub fn exec(&self, line: &str) -> Result<String> {
        let mut words = line.split_whitespace();
        let program = words.next().context("the command line is empty")?;
        self.spawn(Command::new(program).args(words))?.finish()
    }
}

impl Process {
    /// Starts a program in the caller's own network, which takes no privileges.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        Self::start(None, command)
    }

    pub(crate) fn start(netns: Option<&Netns>, command: &mut Command) -> Result<Self> {
        let name = command.get_program().to_string_lossy().into_owned();
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut command = mem::replace(command, Command::new(&name));
        // In a group of its own, the child is not sent the Ctrl-C that its owner is handling.
        command
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?)
            .process_group(0);
        die_with_parent(&mut command);

        let (report, started) = mpsc::channel();
        let (parent_thread, released) = mpsc::channel::<()>();
        let start = || {
            thread::Builder::new().spawn(move || {
                if report.send(command.spawn()).is_ok() {
                    let _ = released.recv();
                }
            })?;
            Ok(())
        };
        match netns {
            Some(netns) => netns.run_with_sysfs(start)?,
            None => start()?,
        }
        let child = started
            .recv()?
            .with_context(|| format!("cannot start {name}"))?;
        Ok(Self {
            name,
            child,
            stdout,
            stderr,
            _parent_thread: parent_thread,
        })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What the program has written to standard output so far.
    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    /// What the program has written to standard error so far.
    pub fn stderr(&self) -> String {
        text_of(&self.stderr)
    }

    /// How the program ended, or `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Waits for the program to end, for at most [`WAIT_LIMIT`](crate::WAIT_LIMIT).
    pub fn wait(&mut self) -> Result<ExitStatus> {
        wait_for(&format!("{} to end", self.name), || self.status().is_some())?;
        Ok(self.child.wait()?)
    }

    /// Waits for the program to succeed and returns its standard output.
    pub fn finish(mut self) -> Result<String> {
        let status = self.wait()?;
        let (name, stdout) = (&self.name, self.stdout());
        ensure!(
            status.success(),
            "{name}: {status}\n{stdout}{}",
            self.stderr()
        );
        Ok(stdout)
    }

    /// Sends a signal, unless the program has ended and its id may be someone else's.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        if self.status().is_none() {
            kill(Pid::from_raw(self.id().cast_signed()), signal)?;
        }
        Ok(())
    }

    /// Ends the program with SIGTERM and waits for it.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::SIGTERM)?;
        self.wait()
    }

    /// Ends the program with SIGKILL and waits for it.
    pub fn kill(&mut self) -> Result<ExitStatus> {
        self.child.kill()?;
        Ok(self.child.wait()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.kill();
        if thread::panicking() {
            eprintln!(
                "--- output of {}:\n{}{}",
                self.name,
                self.stdout(),
                self.stderr()
            );
        }
    }
}

#[allow(unsafe_code)]
fn die_with_parent(command: &mut Command) {
    let parent = Pid::this();
    let arm = move || {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        // A parent that died before the line above sends no signal.
        if getppid() != parent {
            return Err(io::Error::from(Errno::ESRCH));
        }
        Ok(())
    };
    // SAFETY: the hook makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(arm) };
}

/// Reads by position, since the child shares the file's offset.
fn text_of(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().map_or(0, |meta| meta.len() as usize)];
    let length = file.read_at(&mut bytes, 0).unwrap_or(0);
    String::from_utf8_lossy(&bytes[..length]).into_owned()
}
