//! Where a job may run: `-q`, and `-l hostname`.

use anyhow::{Context, Result, ensure};
use fairing_messages::HostList;
use fairing_messages::request::Alteration;

use super::site::{self, Site};
use super::values::{is_pattern, matches};

/// Each is `QUEUE`, `QUEUE@HOST` or `QUEUE@@GROUP`.
fn split(choice: &str) -> (&str, &str) {
    choice.split_once('@').unwrap_or((choice, "*"))
}

/// The choices for each queue that they name, in their order. Only `*` is left as a pattern.
pub fn by_queue(site: &mut Site<'_>, choices: &[String]) -> Result<Vec<Vec<String>>> {
    let mut all = Vec::<Vec<String>>::new();
    for (pattern, place) in choices.iter().map(|choice| split(choice)) {
        let mut queues = vec![pattern];
        if pattern != "*" && is_pattern(pattern) {
            let known = site::queues(site.cluster()?).map(|queue| site::queue_name(&queue.name));
            queues = known.filter(|name| matches(pattern, name)).collect();
            ensure!(!queues.is_empty(), "Job was rejected because job requests unknown queue \"{pattern}\"");
        }
        for queue in queues {
            let choice = format!("{queue}@{place}");
            match all.iter_mut().find(|own| split(&own[0]).0 == queue) {
                Some(own) => own.push(choice),
                None => all.push(vec![choice]),
            }
        }
    }
    Ok(all)
}

/// Takes the first queue. A group is a feature.
pub fn choose_queue(site: &mut Site<'_>, asked: &mut Alteration, choices: &[String]) -> Result<()> {
    let Some(choices) = by_queue(site, choices)?.into_iter().next() else { return Ok(()) };
    let (queue, place) = split(&choices[0]);
    if queue != "*" {
        asked.queue = Some(site.native_queue(queue)?);
    }
    let places: Vec<&str> = choices.iter().map(|choice| split(choice).1).collect();
    match place.strip_prefix('@') {
        _ if places.iter().any(|place| ["*", "@allhosts"].contains(place)) => {}
        Some(group) if places.len() == 1 && !is_pattern(group) => {
            _ = asked.needs.features.insert(group.into())
        }
        _ => choose_hosts(site, asked, &places.join("|"))?,
    }
    Ok(())
}

/// As in `n1|n2` or `gpu*&!(gpu3|gpu4)`. It narrows what was chosen before.
pub fn choose_hosts(site: &mut Site<'_>, asked: &mut Alteration, expression: &str) -> Result<()> {
    let unusable = || format!("\"{expression}\" is not a choice of hosts, as in n1|n2 or n*&!(n1|n2)");
    for term in expression.split('&') {
        let (is_barred, term) = term.strip_prefix('!').map_or((false, term), |rest| (true, rest));
        let bracketed = term.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        // Without brackets, `!` and `&` bind more tightly than `|`.
        ensure!(bracketed.is_some() || !term.contains('|') || term == expression, unusable());
        let mut names = Vec::new();
        for word in bracketed.unwrap_or(term).split('|') {
            if is_pattern(word) || word.starts_with('@') {
                let all = site.cluster()?.hosts.iter();
                let fitting = all.filter(|(host, traits)| site::is_place(word, &host.name, traits));
                names.extend(fitting.map(|(host, _)| host.name.clone()));
            } else {
                names.extend(HostList::expand(word).ok().with_context(unusable)?);
            }
        }
        let list = if is_barred { &mut asked.needs.not_hosts } else { &mut asked.needs.hosts };
        match list.take() {
            Some(earlier) if is_barred => names.extend(earlier.into_names()),
            Some(earlier) => names.retain(|name| earlier.contains(name)),
            None => {}
        }
        ensure!(is_barred || !names.is_empty(), "no host fits \"{expression}\" and the job's other requests");
        if !names.is_empty() {
            *list = Some(crate::wording::hosts(&names).parse()?);
        }
    }
    Ok(())
}
