//! `sshare` and `sacctmgr`. Slurm's accounts are the projects and the inner nodes of the share tree.

use anyhow::{Result, bail};
use fairing_actors::share::ROOT_ACCOUNT;
use fairing_messages::share::{DEFAULT_LEAF, Row};

use super::CLUSTER;
use super::arguments::{Given, Table, items};
use super::columns::{Account, Columns};
use crate::commands::shares::Manager;
use crate::dialect::people;

pub const SSHARE: Table = Table {
    command: "sshare",
    synopsis: "[OPTION...]",
    launches: false,
    honoured: &[
        "-A,--accounts= -a,--all -M,--clusters= -o,--format= -h -l,--long -n,--noheader -p,--parsable \
         -P,--parsable2 -u,--users= -U,--Users",
    ],
    no_effect: &["-v,--verbose"],
    refused: &["--json -m,--partition --yaml"],
    variables: &[],
};

pub const SACCTMGR: Table = Table {
    command: "sacctmgr",
    synopsis: "[OPTION...] list user|account|association|cluster|qos [NAME...] [format=FIELD,...]",
    launches: false,
    honoured: &["-s,--associations -h -n,--noheader -p,--parsable -P,--parsable2"],
    no_effect: &["-i,--immediate -Q,--quiet -r,--readonly -v,--verbose"],
    refused: &["--json --yaml"],
    variables: &[],
};

struct Share<'a> {
    row: &'a Row,
    account: &'a str,
    level: usize,
}

type ShareValue = fn(&Share<'_>) -> String;

const SHARE_FIELDS: &[Account<ShareValue>] = &[
    ("Account", -20, |share| format!("{:1$}{2}", "", share.level, share.account)),
    ("Cluster", 10, |_| CLUSTER.into()),
    ("EffectvUsage", 13, |share| format!("{:.6}", share.row.actual_share)),
    // Slurm's classic factor: a half for whoever has used just their share.
    ("FairShare", 10, |&Share { row, .. }| {
        let factor = if row.total > 0.0 { (-row.actual_share / row.total).exp2() } else { 0.0 };
        row.user.as_ref().map(|_| format!("{factor:.6}")).unwrap_or_default()
    }),
    ("NormShares", 11, |share| format!("{:.6}", if share.level == 0 { 0.0 } else { share.row.level })),
    ("NormUsage", 11, |share| format!("{:.6}", share.row.actual_share)),
    ("RawShares", 10, |share| if share.level == 0 { String::new() } else { share.row.shares.to_string() }),
    ("RawUsage", 11, |share| format!("{:.0}", share.row.usage)),
    ("User", 10, |share| share.row.user.clone().unwrap_or_default()),
];

pub fn sshare(given: Given) -> Result<u8> {
    let long = if given.has("long") { "NormUsage," } else { "" };
    let usual = format!("Account,User,RawShares,NormShares,RawUsage,{long}EffectvUsage,FairShare");
    let columns = Columns::accounting(SHARE_FIELDS, &given, &given.list("format"), &usual)?;
    let (mut users, accounts) = (given.list("users"), given.list("accounts"));
    users.extend((users.is_empty() && !given.has("all")).then(people::user));

    let report = Manager::connect()?.report()?;
    // The accounts above the row, each with its depth in the tree.
    let (mut above, mut shares) = (Vec::<(u32, &str)>::new(), Vec::new());
    for row in &report.rows {
        above.retain(|&(depth, _)| depth < row.depth);
        let (name, level) = (
            row.path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or(ROOT_ACCOUNT),
            above.len(),
        );
        let is_wanted = match &row.user {
            Some(user) => users.is_empty() || users.contains(user),
            None if name == DEFAULT_LEAF => false,
            None => {
                above.push((row.depth, name));
                !given.has("Users")
            }
        };
        let account = above.last().map_or(ROOT_ACCOUNT, |&(_, account)| account);
        let is_named = accounts.is_empty() || accounts.iter().any(|own| own == account);
        shares.extend((is_wanted && is_named).then_some(Share { row, account, level }));
    }
    columns.print(shares, |value, share| value(share))
}

#[derive(Clone, Default)]
struct Association {
    user: String,
    account: String,
    default_account: String,
}

type AssociationValue = fn(&Association) -> String;

const ASSOCIATION_FIELDS: &[Account<AssociationValue>] = &[
    ("Account", 10, |one| one.account.clone()),
    ("Cluster", 10, |_| CLUSTER.into()),
    ("DefaultAccount", 14, |one| one.default_account.clone()),
    ("Name", 10, |_| "normal".into()),
    ("Partition", 10, |_| String::new()),
    ("QOS", 20, |_| "normal".into()),
    ("User", 10, |one| one.user.clone()),
];

pub fn sacctmgr(given: Given) -> Result<u8> {
    let words: Vec<String> = given.words().collect();
    let (entity, conditions) = match &words[..] {
        [verb, entity, rest @ ..] if ["list", "show"].contains(&&*verb.to_ascii_lowercase()) => {
            (entity.to_ascii_lowercase(), rest)
        }
        _ => bail!("Fairing supports only `sacctmgr list`; change the tree with `fairing shares set`"),
    };
    let is = |name: &str| entity.len() >= 3 && name.starts_with(&entity);
    let (mut format, mut users, mut accounts) = (Vec::new(), Vec::new(), Vec::new());
    let mut is_joined = given.has("associations") || is("associations");
    for word in conditions {
        let (key, values) = word.split_once('=').unwrap_or(("name", word));
        let list = match &*key.to_ascii_lowercase() {
            _ if word.eq_ignore_ascii_case("where") => continue,
            _ if word.eq_ignore_ascii_case("withassoc") => {
                is_joined = true;
                continue;
            }
            "format" => &mut format,
            "name" | "names" if is("accounts") => &mut accounts,
            "name" | "names" | "user" | "users" => &mut users,
            "account" | "accounts" => &mut accounts,
            _ => bail!("Unknown condition: {word}"),
        };
        list.extend(items(values).map(String::from));
    }

    let mut manager = Manager::connect()?;
    let known = manager.users()?;
    if users.is_empty() {
        users = known.iter().map(|entry| entry.name.clone()).collect();
    }
    let users = users.into_iter().map(|user| {
        let entry = known.iter().find(|entry| entry.name == user);
        let default_account =
            entry.and_then(|entry| entry.default_project.clone()).unwrap_or(ROOT_ACCOUNT.into());
        Association { user, default_account, ..Association::default() }
    });
    let mut in_each = |one: Association| -> Result<Vec<Association>> {
        let projects = manager.open_to(Some(&*one.user).filter(|user| !user.is_empty()))?;
        let all = [ROOT_ACCOUNT.into()].into_iter().chain(projects);
        let wanted = all.filter(|account| accounts.is_empty() || accounts.contains(account));
        Ok(wanted.map(|account| Association { account, ..one.clone() }).collect())
    };
    let (usual, rows): (_, Vec<Association>) = match () {
        () if is("clusters") => ("Cluster", vec![Association::default()]),
        () if is("qos") => ("Name", vec![Association::default()]),
        () if !["users", "accounts", "associations"].into_iter().any(is) => {
            bail!("list {entity} is not supported by Fairing")
        }
        () if is_joined => {
            ("Cluster,Account,User,Partition,QOS", users.map(in_each).collect::<Result<Vec<_>>>()?.concat())
        }
        () if is("users") => ("User,DefaultAccount", users.collect()),
        () => ("Account", in_each(Association::default())?),
    };
    Columns::accounting(ASSOCIATION_FIELDS, &given, &format, usual)?.print(rows, |value, row| value(row))
}
