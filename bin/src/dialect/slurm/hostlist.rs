//! Slurm's short forms of lists. They keep their order, since programs take the first host to be rank 0's.

use fairing_messages::HostName;

/// As in `n[01-03,7],login`.
pub fn compress<'a>(hosts: impl IntoIterator<Item = &'a HostName>) -> String {
    let split = |host: &'a HostName| host.as_str().split_at(host.natural_order().0.len());
    let names: Vec<(&str, &str)> = hosts.into_iter().map(split).collect();
    let follows = |&(_, before): &(&str, &str), &(_, after): &(&str, &str)| {
        let next = before.parse::<u32>().map(|number| u64::from(number) + 1);
        next.is_ok_and(|next| format!("{next:0width$}", width = before.len()) == after)
    };
    let range = |run: &[(&str, &str)]| match run {
        [(_, first), .., (_, last)] => format!("{first}-{last}"),
        _ => run[0].1.into(),
    };
    let group = |group: &[(&str, &str)]| match group {
        [(stem, number)] => format!("{stem}{number}"),
        _ => format!("{}[{}]", group[0].0, group.chunk_by(follows).map(range).collect::<Vec<_>>().join(",")),
    };
    let is_numbered = |name: &(&str, &str)| name.1.parse::<u32>().is_ok();
    let groups = names.chunk_by(|a, b| a.0 == b.0 && is_numbered(a) && is_numbered(b));
    groups.map(group).collect::<Vec<_>>().join(",")
}

/// As in `4(x2),1`.
pub fn counts(counts: impl IntoIterator<Item = u32>) -> String {
    let run =
        |run: &[u32]| if run.len() > 1 { format!("{}(x{})", run[0], run.len()) } else { run[0].to_string() };
    Vec::from_iter(counts).chunk_by(u32::eq).map(run).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use fairing_messages::HostList;

    use super::*;

    #[test]
    fn lists_keep_their_order_and_padding() {
        for text in ["n[01-03,7]", "n[9-11,2],login,n1", "c[08-10]", "a,b", "n[2,1]"] {
            assert_eq!(compress(&HostList::expand(text).unwrap()), text);
        }
        assert_eq!(counts([4, 4, 1, 4]), "4(x2),1,4");
    }
}
