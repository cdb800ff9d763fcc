//! Where the panes go, and which part of each is in view.

use anyhow::Result;
use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Cell, Row, Table};

use super::panes::{self, Pane};
use super::watch::Snapshot;
use crate::wording::{self, printable};

const KEYS: &str = " q quit   tab next pane   ↑↓ scroll   enter zoom";
/// Of the borders and the header.
const TRIM: u16 = 3;
/// A column that would be cut to less is left out.
const NARROWEST: usize = 8;
const MOST_FENCES: usize = 3;

#[derive(Default)]
pub struct Screen {
    summary: String,
    /// Why the panes are out of date.
    trouble: Option<String>,
    panes: [Pane; 4],
    views: [View; 4],
    focus: usize,
    is_zoomed: bool,
}

#[derive(Default)]
struct View {
    first: usize,
    height: usize,
}

impl Screen {
    pub fn update(&mut self, snapshot: Result<Snapshot>) {
        self.trouble = snapshot.as_ref().err().map(wording::error);
        if let Ok(snapshot) = snapshot {
            (self.summary, self.panes) = (panes::summary(&snapshot), panes::all(&snapshot));
        }
    }

    pub fn press(&mut self, key: KeyCode) {
        let (count, View { first, height }) = (self.panes.len(), &mut self.views[self.focus]);
        match key {
            KeyCode::Tab => self.focus = (self.focus + 1) % count,
            KeyCode::BackTab => self.focus = (self.focus + count - 1) % count,
            KeyCode::Enter => self.is_zoomed ^= true,
            KeyCode::Up | KeyCode::Char('k') => *first = first.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => *first = first.saturating_add(1),
            KeyCode::PageUp => *first = first.saturating_sub(*height),
            KeyCode::PageDown | KeyCode::Char(' ') => *first = first.saturating_add(*height),
            KeyCode::Home => *first = 0,
            KeyCode::End => *first = usize::MAX,
            _ => {}
        }
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let [top, body, bottom] = frame.area().layout(&Layout::vertical([Length(1), Fill(1), Length(1)]));
        let headline = match &self.trouble {
            Some(trouble) => Line::from(format!(" out of date: {}", printable(trouble))).red().reversed(),
            None => Line::from(vec![" fairing   ".cyan(), self.summary.as_str().into()]).bold(),
        };
        frame.render_widget(headline, top);
        frame.render_widget(Line::from(KEYS).dim(), bottom);
        for (at, area) in self.areas(body).into_iter().enumerate().filter(|(_, area)| !area.is_empty()) {
            draw_pane(&self.panes[at], &mut self.views[at], at == self.focus, area, frame);
        }
    }

    fn areas(&self, body: Rect) -> [Rect; 4] {
        if self.is_zoomed {
            return std::array::from_fn(|at| if at == self.focus { body } else { Rect::ZERO });
        }
        let [hosts, shares, _, fences] = self.panes.each_ref().map(|pane| pane.rows.len());
        let upper = hosts.max(shares).min(usize::from(body.height * 2 / 7)) as u16 + TRIM;
        let lower = fences.min(MOST_FENCES) as u16 + TRIM;
        let [upper, queue, fences] = body.layout(&Layout::vertical([Length(upper), Fill(1), Length(lower)]));
        let [hosts, shares] = upper.layout(&Layout::horizontal([Fill(1); 2]));
        [hosts, shares, queue, fences]
    }
}

fn draw_pane(pane: &Pane, view: &mut View, has_focus: bool, area: Rect, frame: &mut Frame<'_>) {
    let (count, height) = (pane.rows.len(), usize::from(area.height.saturating_sub(TRIM)));
    *view = View { first: view.first.min(count.saturating_sub(height)), height };
    let shown = &pane.rows[view.first..count.min(view.first + height)];
    let mut block = Block::bordered()
        .title(format!(" {} ", pane.title).reset().bold())
        .border_style(if has_focus { Color::Cyan } else { Color::DarkGray });
    if shown.len() < count {
        let place = format!(" {}-{} of {count} ", view.first + 1, view.first + shown.len());
        block = block.title(Line::from(place.reset()).right_aligned());
    }
    let inside = block.inner(area);
    frame.render_widget(block, area);
    if pane.rows.is_empty() {
        return frame.render_widget(Line::from(pane.otherwise.as_str()).dim(), inside);
    }
    let widths = widths(pane, shown, inside.width.into());
    let rows = shown.iter().map(|(colour, cells)| {
        let cell = |(column, (text, &width)): (usize, (&String, &usize))| {
            Cell::from(clipped(text, width)).fg(if pane.is_coloured(column) { *colour } else { Color::Reset })
        };
        Row::new(cells.iter().zip(&widths).enumerate().map(cell))
    });
    let table = Table::new(rows, widths.iter().map(|&width| Length(width as u16)));
    frame.render_widget(table.header(Row::new(pane.header.iter().copied()).dim()), inside);
}

fn width(text: &str) -> usize {
    Span::raw(text).width()
}

/// From the left, each column gets what it needs. Only the last may take more than two fifths of the room.
fn widths(pane: &Pane, shown: &[(Color, Vec<String>)], room: usize) -> Vec<usize> {
    let mut left = room;
    let fit = |(column, name): (usize, &&str)| {
        let needed =
            shown.iter().map(|(_, cells)| width(&printable(&cells[column]))).fold(name.len(), usize::max);
        let given = needed.min(left).min(if column + 1 == pane.header.len() { room } else { room * 2 / 5 });
        left = left.saturating_sub(given + 1);
        (given >= needed.min(NARROWEST)).then_some(given)
    };
    pane.header.iter().enumerate().map_while(fit).collect()
}

/// A part of a name or an id must not pass for the whole.
fn clipped(text: &str, room: usize) -> String {
    let text = printable(text);
    if width(&text) <= room {
        return text.into();
    }
    let ends = text.char_indices().map(|(at, _)| at).take_while(|&at| width(&text[..at]) < room);
    format!("{}…", &text[..ends.last().unwrap_or(0)])
}
