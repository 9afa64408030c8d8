//! Histories made up at random, for `git fast-import`: branches, merges, renames, links, submodules and tags.

use std::collections::BTreeMap;

use fastrand::Rng;

const BRANCHES: [&str; 3] = ["main", "next", "topic/a"];
const FOLDERS: [&str; 5] = ["", "src/", "src/deep/er/", "src.d/", "docs/"];

fn text(rng: &mut Rng, lines: usize) -> Vec<u8> {
    let line = |_| format!("{}let {} = {};\n", " ".repeat(4 * rng.usize(..3)), rng.lowercase(), rng.u32(..));
    String::from_iter((0..lines).map(line)).into()
}

fn edit(rng: &mut Rng, file: &mut Vec<u8>) {
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=file.len());
        let end = file.len().min(start + rng.choice([0, 1, 30, 200]).unwrap());
        let fresh = match rng.usize(..8) {
            0 => Vec::from_iter((0..rng.usize(..400)).map(|_| rng.u8(..))),
            1 => vec![0; rng.usize(..600)],
            2 => file[..start.min(300)].to_vec(),
            lines => text(rng, lines - 3),
        };
        file.splice(start..end, fresh);
    }
}

fn data(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend([format!("data {}\n", bytes.len()).as_bytes(), bytes, b"\n"].concat());
}

pub fn make_up(seed: u64, commits: usize, id_digits: usize) -> Vec<u8> {
    let (mut rng, mut out, mut files) =
        (Rng::with_seed(seed), Vec::new(), BTreeMap::<String, Vec<u8>>::new());
    for mark in 1..=commits {
        let branch = if mark == 1 || mark == commits { "main" } else { rng.choice(BRANCHES).unwrap() };
        // Clocks are wrong now and then, so a parent may be younger than its child.
        let who =
            format!("Tests <tests@example.invalid> {} +0000", 1_700_000_000 + 100 * mark + rng.usize(..300));
        out.extend(format!("commit refs/heads/{branch}\nmark :{mark}\ncommitter {who}\n").bytes());
        data(&mut out, &text(&mut rng, mark % 3));
        if mark > 1 {
            out.extend(format!("from :{}\n", mark - rng.usize(1..mark.min(3))).bytes());
        }
        if mark > 4 && rng.usize(..5) == 0 {
            out.extend(format!("merge :{}\n", rng.usize(1..mark - 2)).bytes());
        }
        for _ in 0..rng.usize(1..4) {
            let name = format!("{}{}.rs", rng.choice(FOLDERS).unwrap(), rng.char('a'..='b'));
            let lines = rng.choice([0, 2, 40, 300, 900]).unwrap();
            let mut file = files.remove(&name).unwrap_or_else(|| text(&mut rng, lines));
            edit(&mut rng, &mut file);
            match rng.usize(..14) {
                0 => out.extend(format!("D {name}\n").bytes()),
                1 => out.extend(
                    format!("M 160000 {} module\n", rng.char('1'..='9').to_string().repeat(id_digits))
                        .bytes(),
                ),
                kind => {
                    let (mode, ending) = [("120000", ".link"), ("100755", ".old")]
                        .get(kind - 2)
                        .copied()
                        .unwrap_or(("100644", ""));
                    out.extend(format!("M {mode} inline {name}{ending}\n").bytes());
                    data(&mut out, &file);
                }
            }
            files.insert(name, file);
        }
        if mark % 7 == 0 {
            out.extend(format!("tag v{mark}\nfrom :{mark}\ntagger {who}\n").bytes());
            data(&mut out, b"A release\n");
        }
    }
    out
}
