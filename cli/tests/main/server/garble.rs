//! Small, seeded damage to a valid text.

/// What parsers tend to trip over.
const ODD: [&str; 24] = [
    "",
    "\n",
    "\r\n",
    "\0",
    "é",
    "\u{feff}",
    "\"",
    "\\",
    "{",
    "}",
    "[",
    "]",
    ":",
    "${",
    "- ",
    "---\n",
    "@@",
    "*** ",
    "null",
    "-1",
    "18446744073709551615",
    "1e308",
    "[]",
    "{}",
];

pub fn garbled(text: &str, seed: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    let token = lazy_regex::regex!(r#""(?:[^"\\\n]|\\.){0,40}"|[\w.]+|(?s:.)"#);
    let mut lines: Vec<Vec<&str>> = text
        .split_inclusive('\n')
        .map(|line| token.find_iter(line).map(|found| found.as_str()).collect())
        .collect();
    for _ in 0..rng.usize(1..4) {
        let [at, other] = [(); 2].map(|()| rng.usize(..lines.len()));
        let (word, borrowed) = (rng.usize(..lines[at].len()), lines[other][rng.usize(..lines[other].len())]);
        let odd = ODD[rng.usize(..ODD.len())];
        match rng.u8(..8) {
            0 => lines.swap(at, other),
            1 => lines.insert(at, lines[other].clone()),
            2 => lines[at] = vec![""],
            3 => lines[at].truncate(word + 1),
            4 => lines[at][word] = borrowed,
            5 => lines[at].insert(word, odd),
            // A value of another size or type is still well-formed, and so gets further.
            6 => {
                let values = lines[at]
                    .iter()
                    .enumerate()
                    .filter(|(index, _)| *index > 0 && lines[at][index - 1] == ":");
                let value = rng.choice(Vec::from_iter(values.map(|(index, _)| index))).unwrap_or(word);
                lines[at][value] = ODD[rng.usize(18..ODD.len())];
            }
            _ => lines[at][word] = odd,
        }
    }
    lines.concat().concat()
}
