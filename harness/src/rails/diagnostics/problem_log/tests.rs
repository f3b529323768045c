//! Random edits of files in which every problem's origin is known.

use std::path::Path;

use lsp_types::{Diagnostic, Position, Range};

use super::*;

const FILES: [&str; 2] = ["a", "b"];

#[derive(Clone)]
struct Line {
    id: u32,
    indent: usize,
    is_wrong: bool,
    by_agent: bool,
}

/// Many problems share a message, and each message cites its own line.
fn problems_in(files: &[Vec<Line>; 2]) -> ProblemSet {
    let mut problems = ProblemSet::default();
    for (name, lines) in FILES.iter().zip(files) {
        let text: String =
            lines.iter().map(|line| format!("{}v{}\n", " ".repeat(line.indent), line.id)).collect();
        let diagnostics = (0..).zip(lines).filter(|(_, line)| line.is_wrong).map(|(number, line)| {
            let at = Position::new(number, line.indent as u32);
            Diagnostic::new_simple(Range::new(at, at), format!("fault{} on line {number}", line.id % 2))
        });
        problems.add(Path::new(name), &text.into(), diagnostics.collect());
    }
    problems
}

#[test]
fn each_new_problem_is_news_once_however_lines_move() {
    for seed in 0..300 {
        let (mut rng, mut ids) = (fastrand::Rng::with_seed(seed), 0..);
        let mut line = |is_wrong, by_agent| Line { id: ids.next().unwrap(), indent: 0, is_wrong, by_agent };
        let mut files = [(); 2].map(|()| (0..10).map(|_| line(rng.bool(), false)).collect::<Vec<_>>());
        let mut log = ProblemLog::default();
        for _ in 0..20 {
            let before = problems_in(&files);
            let (mut added, mut fixed) = (Vec::new(), 0);
            // A problem that replaces one with the same message is that one, edited. So a turn does not do both.
            let adds = rng.bool();
            for _ in 0..rng.u8(1..5) {
                let (from, to) = (rng.usize(..2), rng.usize(..2));
                let mut moved = match rng.u8(..3) {
                    0 => line(adds && rng.bool(), true),
                    _ if files[from].is_empty() => continue,
                    _ => files[from].remove(rng.usize(..files[from].len())),
                };
                if moved.is_wrong && !adds && rng.bool() {
                    fixed += usize::from(moved.by_agent);
                    continue;
                }
                let is_new = !before.texts.values().any(|text| text.contains(&format!("v{}\n", moved.id)));
                added.extend((moved.is_wrong && is_new && !added.contains(&moved.id)).then_some(moved.id));
                moved.indent = rng.usize(..3);
                files[to].insert(rng.usize(..=files[to].len()), moved);
            }
            let news = log.compare(&before, &problems_in(&files));
            let id_of =
                |problem: &Problem| files[usize::from(problem.path == Path::new("b"))][problem.line].id;
            let mut told: Vec<_> = news.problems.iter().map(id_of).collect();
            told.sort_unstable();
            assert_eq!((told, news.fixed.values().sum()), (added, fixed), "seed {seed}");
            news.problems.iter().for_each(|problem| log.enter(problem, true));
            log = serde_json::from_value(serde_json::to_value(&log).unwrap()).unwrap();
        }
    }
}

#[test]
fn an_edit_to_the_line_of_an_old_problem_does_not_make_it_new() {
    let file = |id| [vec![Line { id, indent: 0, is_wrong: true, by_agent: false }], Vec::new()];
    let news = |from, to| {
        ProblemLog::default().compare(&problems_in(&file(from)), &problems_in(&file(to))).problems.len()
    };
    assert_eq!([news(0, 2), news(0, 1)], [0, 1], "only another message is news");
}
