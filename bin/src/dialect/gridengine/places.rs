//! Where a job may run: `-q`, and `-l hostname`.

use anyhow::{Context, Result, ensure};
use fairing_messages::HostList;
use fairing_messages::request::Alteration;

use super::site::Site;
use super::values::{is_pattern, matches};

/// Each is `QUEUE`, `QUEUE@HOST` or `QUEUE@@GROUP`, where a group is a feature.
pub fn choose_queue(site: &mut Site<'_>, asked: &mut Alteration, choices: &[String]) -> Result<()> {
    let choices: Vec<(&str, &str)> =
        choices.iter().map(|one| one.split_once('@').unwrap_or((one, "*"))).collect();
    let Some(&(queue, place)) = choices.first() else { return Ok(()) };
    ensure!(
        choices.iter().all(|choice| choice.0 == queue) && (queue == "*" || !is_pattern(queue)),
        "a job is in one queue, so name just one"
    );
    if queue != "*" {
        asked.queue = Some(site.native_queue(queue)?);
    }
    match place.strip_prefix('@') {
        _ if choices.iter().any(|choice| ["*", "@allhosts"].contains(&choice.1)) => {}
        Some(group) if choices.len() == 1 => _ = asked.needs.features.insert(group.into()),
        _ => choose_hosts(site, asked, &Vec::from_iter(choices.iter().map(|choice| choice.1)).join("|"))?,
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
            if is_pattern(word) {
                let all = site.cluster()?.hosts.iter().map(|(host, _)| &host.name);
                names.extend(all.filter(|name| matches(word, name.as_str())).cloned());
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
