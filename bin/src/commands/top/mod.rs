//! `top`: one thread asks the cluster, and the other draws, so that keys work while the manager is away.

mod panes;
mod screen;
mod watch;

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use fairing_node::sys::Signals;
use nix::sys::signal::Signal::{SIGINT, SIGQUIT, SIGTERM};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};

use self::screen::Screen;
use self::watch::{Snapshot, Watch};

const REFRESH_EVERY: Duration = Duration::from_secs(1);
const OVERDUE_AFTER: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub fn run() -> Result<u8> {
    ensure!(
        io::stdout().is_terminal(),
        "`fairing top` needs a terminal; `fairing hosts`, `fairing jobs` and `fairing shares` print the same"
    );
    let mut watch = Watch::connect()?;
    let signals = Signals::catch(&[SIGINT, SIGTERM, SIGQUIT])?;
    let (sender, snapshots) = mpsc::sync_channel(1);
    std::thread::spawn(move || {
        while sender.send(watch.snapshot()).is_ok() {
            std::thread::sleep(REFRESH_EVERY);
        }
    });
    let status = ratatui::try_init().and_then(|mut terminal| show(&mut terminal, &snapshots, &signals));
    let _ = ratatui::try_restore();
    Ok(status?)
}

fn show(
    terminal: &mut DefaultTerminal,
    snapshots: &Receiver<Result<Snapshot>>,
    signals: &Signals,
) -> io::Result<u8> {
    let (mut screen, mut updated, mut has_changed) = (Screen::default(), Instant::now(), true);
    loop {
        if let Some((signal, _)) = signals.next_signal() {
            return Ok(128 + signal as u8);
        }
        let overdue =
            || (updated.elapsed() >= OVERDUE_AFTER).then(|| Err(anyhow!("the manager does not answer")));
        if let Some(snapshot) = snapshots.try_recv().ok().or_else(overdue) {
            screen.update(snapshot);
            (updated, has_changed) = (Instant::now(), true);
        }
        if has_changed {
            terminal.draw(|frame| screen.draw(frame))?;
        }
        has_changed = event::poll(LOOK_EVERY)?;
        if has_changed && let Event::Key(key) = event::read()? {
            match key.code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(0),
                KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(0),
                other => screen.press(other),
            }
        }
    }
}
