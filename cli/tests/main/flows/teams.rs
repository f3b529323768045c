//! The task board and messages.

use serde_json::json;

use super::*;
use crate::scenario::says;

pub fn team(arguments: Value) -> Reply {
    call("team", arguments)
}

/// A teammate that claims a task, runs its text as a command, and marks it done.
pub fn teammate(request: &Request) -> Reply {
    let last = request.results().pop().unwrap_or_default();
    match (request.turn() % 3, last.lines().next().and_then(|line| line.split_once(": "))) {
        (0, _) => team(json!({"action": "claim"})),
        (1, Some((_, command))) => bash(command),
        (1, None) => answer("nothing is left"),
        _ => team(json!({"action": "done", "text": last})),
    }
}

fn crew(size: usize, plan: Vec<Reply>, mate: fn(&Request) -> Reply) -> Scenario {
    let body = format!(
        "const as = (member) => ({{ team: {{ name: 't', member }} }}), lead = wf.agentSession(as('lead'));
         await lead.ask('plan');
         await wf.parallel(Array.from({{ length: {size} }}, (_, n) => () => wf.agent('work', as(`m${{n}}`))));
         return (await lead.ask('list')).value;"
    );
    flow(&body).model_by(move |request| match (request.prompt(), request.turn()) {
        ("plan", turn) => plan.get(turn).cloned().unwrap_or(answer("planned")),
        ("list", 0) => team(json!({"action": "list"})),
        ("list", _) => answer(&request.results().pop().unwrap()),
        _ => mate(request),
    })
}

#[test]
fn each_task_is_done_once_and_after_those_that_it_follows_even_across_a_resume() {
    let add = |n: u64| {
        team(
            json!({"action": "add", "text": format!("sleep 0.0{n}; echo {n} | tee -a log"), "after": if n == 9 { (1..9).collect() } else { vec![] }}),
        )
    };
    let run = crew(4, (1..=9).map(add).collect(), teammate);
    run.run_flow(SCRIPT, &["--max-turns", "21"]).exits(4);
    let board = run.resumed(&["--max-turns", "999"]);
    assert_eq!(board.as_str().unwrap().matches("(done by m").count(), 9);
    assert_eq!(run.sh("head -8 log | sort | xargs; tail -n +9 log"), "1 2 3 4 5 6 7 8\n9\n");
    assert!(run.requests().iter().any(|request| request.mentions("Task 8 gave: 8")));
}

#[test]
fn messages_reach_their_member_and_a_quitters_task_is_freed() {
    let plan = vec![
        team(json!({"action": "add", "text": "hard"})),
        team(json!({"action": "add", "text": "later", "after": [7]})),
        team(json!({"action": "done", "id": 1})),
        team(json!({"action": "send", "to": "m0", "text": "for m0"})),
        team(json!({"action": "send", "to": "m1", "text": "for m1"})),
    ];
    let quitter = |request: &Request| match request.turn() {
        0 => team(json!({"action": "claim"})).and(team(json!({"action": "send", "text": "I give up"}))),
        _ => answer("bye"),
    };
    let run = crew(1, plan, quitter);
    assert_eq!(run.result(SCRIPT, &[]), "1. hard (open)");
    let (mate, lead) =
        (run.requests().into_iter().rfind(|request| request.prompt() == "work").unwrap(), run.last());
    assert!(
        mate.mentions("Your teammate lead says: for m0")
            && !mate.mentions("for m1")
            && lead.mentions("m0 says: I give up")
    );
    says(&lead.results()[1], "there is no task 7");
    says(&lead.results()[2], "you have not claimed task 1");
}
