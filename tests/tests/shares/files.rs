//! Files as people and their editors write them.

use fairing_messages::share::Row;

use crate::site::Site;

const TOML: &str = "default = 1\n[physics]\nshares = 70\nproject = true\nalice = 2\n\"b.ob\" = 1\n";

/// The root has children 1 and 2.
fn grid_tree(first: &str, second: &str) -> String {
    format!("id=0\nname=Root\ntype=0\nshares=1\nchildnodes=1,2\nid=1\n{first}\nid=2\n{second}\n")
        .replace(' ', "\n")
}

fn variants(text: &str) -> [String; 6] {
    [
        text.replace('\n', "\r\n"),
        format!("\u{feff}{text}"),
        text.replace('\n', "\n\n# a comment\n"),
        text.replace('\n', " \t\n\t "),
        text.replace('=', " = ").replace(',', " , "),
        text.trim_end().into(),
    ]
}

#[test]
fn spacing_and_line_ends_make_no_difference() {
    let site = Site::start(1, "halftime = '0s'");
    let tree = grid_tree("name=p shares=3 childnodes=NONE", "name=ann shares=4 childnodes=NONE");
    let spooled =
        "name ann\nusage cpu=5,mem=1\nusage_time_stamp 17\nproject p cpu=2,io=1 cpu=3,io=4;q NONE NONE;\n";
    site.shell("mkdir users; echo name p >p; echo name ann >ann; qconf -Aprj p -Auser ann").ok();
    for (file, text, undo, load, show) in [
        ("file", TOML, "qconf -astnode /x=1", "fairing shares set file", "qconf -sstree"),
        ("file", &tree, "qconf -astnode /x=1", "qconf -Mstree file", "qconf -sstree"),
        (
            "file",
            "name ann\nfshare 3\ndefault_project p\n",
            "qconf -Muser ann",
            "qconf -Muser file",
            "qconf -suser ann",
        ),
        ("file", "name p\nacl a,b\nxacl NONE\n", "qconf -Mprj p", "qconf -Mprj file", "qconf -sprj p"),
        ("users/ann", spooled, "qconf -clearusage", "fairing shares import .", "fairing shares --json"),
    ] {
        let result = |text: &str| {
            site.write(file, text);
            site.shell(&format!("{undo} && {load} && {show}")).ok()
        };
        let expected = result(text);
        assert_ne!(site.shell(&format!("{undo} && {show}")).ok(), expected);
        site.shell(load).ok();
        variants(text).iter().for_each(|variant| assert_eq!(result(variant), expected, "{variant:?}"));
    }
    site.write("file", tree.replace("1,2", "2, \\\n   1").replace('\n', "\r"));
    assert_eq!(site.shell("qconf -Mstree file -sst").ok(), "Root=1\n   ann=4\n   p=3\n");
}

#[test]
fn a_mistake_is_named_with_its_line_and_the_old_tree_stays() {
    let site = Site::start(1, "");
    site.set_tree(TOML);
    let before = site.shell("mkdir users; qconf -sstree -sprjl").ok();
    let refuses = |command: &str, text: &str, complaint: &str| {
        site.write("users/file", text);
        site.shell(command).run().complains(&format!("users/file, line {complaint}"));
    };
    for (text, complaint) in [
        ("a = 1\nb = -1", "2: the shares of \"b\" must be a whole number"),
        ("a = 1.5", "1: the shares of"),
        ("a = 4294967296", "1: the shares of"),
        ("a = 1\na = 2", "2: duplicate key"),
        ("a = 1\n[g]\nshares = 1\na = 2", "4: a is there twice"),
        ("[new]\nshares = 1\nproject = true\nphysics = 1", "4: project physics is inside another"),
        ("[default]\nshares = 1\na = 1", "1: `default` stands for users"),
        ("\njo.doe = 1", "2: \"jo\" needs a line such as"),
        ("\"\\u001b[2J\" = 1", "1: \"\\u{1b}[2J\" is not a name"),
        ("", "1: there are no nodes"),
        (&format!("a = {}", "{ shares = 1, a = ".repeat(100_000)), "1: "),
        (&format!("[{}a]", "a.".repeat(100_000)), "1: "),
    ] {
        refuses("fairing shares set users/file", text, complaint);
    }
    let leaf = "name=z shares=1 childnodes=NONE";
    let chain = (0..100_000)
        .map(|id| format!("id={id}\nname=n\nshares=1\nchildnodes={}\n", id + 1))
        .collect::<String>();
    for (text, complaint) in [
        (grid_tree("name=a shares=1 childnodes=0", leaf), "9: node 0 is already in the tree"),
        (grid_tree("name=a shares=1 childnodes=7", leaf), "9: child 7 is missing"),
        (grid_tree("name=a shares=-1 childnodes=NONE", leaf), "8: shares takes a whole number"),
        (grid_tree("name=a childnodes=NONE", leaf), "6: this node has no shares"),
        (grid_tree("name=a share=1", leaf), "8: \"share\" is not a key"),
        (grid_tree(leaf, leaf), "11: z is there twice"),
        (grid_tree(leaf, &format!("{leaf} id=3")), "14: this node is not under"),
        (grid_tree(leaf, &format!("{leaf} id=1")), "14: another node has id 1"),
        (chain.replace("=100000", "=NONE"), "134: n is more than 32 levels"),
    ] {
        refuses("qconf -Mstree users/file", &text, complaint);
    }
    for (text, complaint) in [
        ("name a\nusage cpu=1,5", "2: \"5\" is not usage"),
        ("name a\nusage cpu=nan", "2: \"cpu=nan\" is not usage"),
        ("name a\n\nproject p cpu=1;", "3: \"p cpu=1\" is not a project's name and two lists"),
        ("name a\nname b", "2: name is given twice"),
        ("name a b", "1: \"a b\" is not a name"),
        ("fshare 1", "1: there is no line with the name"),
    ] {
        refuses("fairing shares import .", text, complaint);
    }
    site.fairing("shares import users").run().complains("neither users/ nor projects/");
    site.fairing("shares set /dev/zero").run().complains("is larger than");
    assert_eq!(site.shell("qconf -sstree -sprjl").ok(), before);
}

#[test]
fn a_tree_of_ten_thousand_users_goes_in_and_out() {
    let mut site = Site::start(1, "");
    site.set_tree(&(0..10_000).map(|user| format!("user{user} = {}\n", user + 1)).collect::<String>());
    site.shell("qconf -sstree >tree && qconf -dstree -Astree tree").ok();
    site.restart("n1");
    let rows: Vec<Row> = site.fairing("shares").json();
    assert_eq!((rows.len(), rows[10_000].path.as_str(), rows[10_000].shares), (10_001, "/user9999", 10_000));
}
