//! Fairing's own share tree file: TOML, in which a table is a node and a number is a leaf.

use std::ops::Range;

use fairing_messages::share::{Node, ROOT_NAME};
use toml::de::{DeTable, DeValue};

use super::source::{Mistake, TreeSource, excerpt};

/// Where each line ends.
struct Lines(Vec<usize>);

impl Lines {
    fn of(&self, span: Range<usize>) -> usize {
        self.0.partition_point(|&end| end < span.start) + 1
    }
}

pub fn parse(text: &str) -> Result<TreeSource, Mistake> {
    let lines = Lines(text.match_indices('\n').map(|(at, _)| at).collect());
    let root = DeTable::parse(text)
        .map_err(|error| Mistake::new(lines.of(error.span().unwrap_or(0..0)), error.message()))?;
    let root = DeValue::Table(root.into_inner());
    let (mut tree, mut to_visit) = (Vec::new(), vec![(ROOT_NAME, &root, 1, 0)]);
    while let Some((name, value, line, depth)) = to_visit.pop() {
        let mut node = Node { depth, name: name.into(), shares: 1, marked_project: false };
        let DeValue::Table(table) = value else {
            tree.push((Node { shares: shares(name, value, line)?, ..node }, line));
            continue;
        };
        if depth > 0 && !table.contains_key("shares") {
            let problem = format!(
                "{} needs a line such as `shares = 10`; a name with a dot needs quotes",
                excerpt(name)
            );
            return Err(Mistake::new(line, problem));
        }
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| std::cmp::Reverse(key.span().start));
        for (key, value) in entries {
            let line = lines.of(key.span());
            match (&**key.get_ref(), value.get_ref()) {
                ("shares", value) => node.shares = shares(name, value, line)?,
                ("project", DeValue::Boolean(true)) if depth == 0 => {
                    return Err(Mistake::new(line, "the root cannot be a project; put this line in a table"));
                }
                ("project", &DeValue::Boolean(marked)) => node.marked_project = marked,
                ("project", DeValue::String(_)) => {
                    return Err(Mistake::new(
                        line,
                        "write `project = true`; the table's name is the project's",
                    ));
                }
                (child, value) => to_visit.push((child, value, line, depth + 1)),
            }
        }
        tree.push((node, line));
    }
    if tree.len() == 1 {
        return Err(Mistake::new(1, "there are no nodes; `default = 1` makes all users equal"));
    }
    Ok(tree)
}

fn shares(name: &str, value: &DeValue<'_>, line: usize) -> Result<u32, Mistake> {
    let shares =
        value.as_integer().and_then(|number| u32::from_str_radix(number.as_str(), number.radix()).ok());
    shares.ok_or_else(|| {
        Mistake::new(
            line,
            format!("the shares of {} must be a whole number from 0 to {}", excerpt(name), u32::MAX),
        )
    })
}
