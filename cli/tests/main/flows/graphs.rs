//! Flows as JSON and YAML.

use serde_json::json;

use super::*;
use crate::scenario::says;

fn graph(text: &str) -> Scenario {
    Scenario::new().file(GRAPH, text).model_by(obey)
}

#[test]
fn nodes_run_by_their_references_with_conditions_fan_out_and_child_flows() {
    let run = graph(
        r#"
input: {type: object, properties: {task: {type: string}, n: {type: integer, default: 2}}, required: [task]}
nodes:
  report: {constant: {n: "${input.n}", text: "${each[1]} of ${plan.parts.length}", child: "${child}"}}
  plan:
    agent: '{"parts": ["x", "${input.task}"], "kind": "no"}'
    schema: {type: object, properties: {parts: {type: array, items: {type: string}}, kind: {enum: [yes, no]}}}
  each: {agent: "${index}:${item}", role: explorer, for_each: "${plan.parts}", limit: 1}
  skipped: {agent: never, when: [plan.parts, "plan.kind == 'yes'"]}
  behind: {command: touch never, needs: skipped}
  child: {flow: solo, input: {task: "solo ${input.task}"}, needs: [skipped, plan]}
  soft: {agent: "!", allow_failure: true}
output: {report: "${report}", skipped: "${behind}", soft: "${soft}"}"#,
    );
    let expected =
        json!({"report": {"n": 2, "text": "1:y of 2", "child": "solo y"}, "skipped": null, "soft": null});
    assert_eq!(run.result(GRAPH, &["y"]), expected);
    assert_eq!((run.resumed(&[]), run.requests().len(), run.has("never")), (expected, 5, false));
    run.bogie(&["flow", "test", GRAPH]).exits(2).tells("\"task\" is a required property");
}

#[test]
fn a_loop_is_bounded_and_sees_its_last_round() {
    let text = |max| {
        format!(
            r#"{{"nodes": {{"retry": {{"max": {max}, "until": "test.ok", "loop": {{
                 "fix": {{"agent": "$ echo x >> a | round ${{round}} after ${{previous.test.code}}"}},
                 "test": {{"command": "test $(wc -l < a) = 3", "needs": ["fix"], "allow_failure": true}}}}}}}}}}"#
        )
    };
    let run = graph("").file("../flow.JSON", format!("\u{feff}{}", text(2).replace("\n", "\r\n\t")));
    run.run_flow("../flow.JSON", &[])
        .exits(4)
        .tells("retry: `until` did not hold within the limit of 2 rounds");
    run.put("../flow.JSON", text(5));
    assert_eq!((run.resumed(&[])["fix"].take(), run.requests().len()), (json!("round 3 after 1"), 6));
}

#[test]
fn a_value_stays_text_in_a_command_however_it_is_quoted() {
    let run = graph(
        "nodes:\n  a: {command: \"printf '%s|' ${input.task} \\\"<${input.task}>\\\" '${input.task}' $${NONE:-x}\"}",
    );
    let task = "';touch hit;  * \"$(touch hit)`";
    assert_eq!(run.result(GRAPH, &[task])["output"], format!("{task}|<{task}>|{task}|x|"));
    assert!(!run.has("hit"));
}

#[test]
fn a_failure_ends_the_graph_after_what_is_under_way_and_worktrees_are_merged() {
    let run = graph(
        "nodes:\n  a: {command: echo broken; false}\n  b: {agent: $ sleep 0.3; touch b | ok, worktree: true}\n  c: {agent: never, needs: a}",
    );
    run.run_flow(GRAPH, &[]).exits(1).tells("a: exit code 1\n    broken");
    assert!(run.has("b") && run.requests().len() == 2);
}

const GATED: &str = "
nodes:
  draft: {agent: first}
  count: {command: 'printf %s ${draft} | wc -c'}
  approve: {gate: 'Is ${draft} (${count.output}) right?', revises: draft}
  use: {agent: 'using ${draft}'}";

fn gated() -> Scenario {
    let run = graph(GATED).model_by(|request| answer(request.prompt().lines().last().unwrap()));
    run.run_flow(GRAPH, &[]).exits(5).tells("bogie answer r accept|reject|COMMENTS");
    run
}

#[test]
fn a_gate_sends_work_back_and_holds_what_depends_on_it() {
    let run = gated();
    run.bogie(&["answer", "r", "make", "it", "longer"]).exits(0);
    run.bogie(&["resume", "r"]).exits(5).tells("Is make it longer (14");
    assert!(run.requests().len() == 2 && run.last().mentions("first"));
    run.bogie(&["answer", "r", "Accept"]).exits(0);
    assert_eq!(run.resumed(&[]), "using make it longer");
}

#[test]
fn a_gate_that_is_rejected_or_never_satisfied_blocks() {
    let run = gated();
    run.bogie(&["answer", "r", "reject: too costly"]).exits(0);
    run.bogie(&["resume", "r"]).exits(3).tells("approve: it was rejected. too costly");
    let run = gated();
    for code in [5, 5, 5, 3] {
        run.bogie(&["answer", "r", "again"]).exits(0);
        run.bogie(&["resume", "r"]).exits(code);
    }
    assert_eq!(run.requests().len(), 4);
}

#[test]
fn every_problem_is_listed_at_once_and_before_any_spend() {
    let run = graph(
        r#"
descripton: x
nodes:
  plan: {agent: Plan., role: planer, schema: {type: object, properties: {field: {type: string}, n: {type: integer}, kind: {enum: [bug]}}}}
  typo: {agent: "${plan.feild} ${plna} ${typo2.x} ${plan.field.x} ${item}", timout: 3}
  typo2: {agent: plain, needs: nobody, schema: {type: 7}}
  a: {command: "echo ${b}"}
  b: {command: "echo ${a} ${HOME:-x}", needs: a}
  fan: {agent: x, for_each: plan.field, when: ["plan.n == '1'", "plan.kind == 'bgu'", "a = b"]}
  both: {agent: x, command: y}
  child: {flow: solo, input: {tsak: x, check: "${plan.n}"}}
  self: {flow: ./flow.yaml}
  spin: {loop: {plan: {constant: 1}}}
  ask: {gate: Right?, revises: fan}
output: "${nothing}""#,
    );
    let ran = run.run_flow(GRAPH, &[]).exits(2);
    for problem in [
        "unknown key `descripton`; did you mean `description`?",
        "plan: unknown role `planer`; did you mean `planner`?",
        "typo: ${plan.feild}: there is no field `feild`; did you mean `field`?",
        "typo: ${plna}: unknown name `plna`; did you mean `plan`?",
        "typo: ${plan.field.x}: a string has no field `x`",
        "typo: ${item}: unknown name",
        "typo: unknown key `timout`; did you mean `timeout`?",
        "typo2: it needs the unknown node `nobody`",
        "typo2: this is no JSON Schema",
        "in a cycle: a -> b -> a",
        "b: `HOME:-x` is no reference",
        "fan: `for_each` needs a list",
        "it compares a number with a string",
        "\"bgu\" is none of [\"bug\"]",
        "fan: `a = b` is no condition",
        "both: a node has exactly one of",
        "child: the input of solo: `task` is missing",
        "child: the input of solo: unknown key `tsak`",
        "child: the input of solo: `check`: it is a number, and a string is wanted",
        "self: `./flow.yaml` leads back to itself",
        "spin: a loop needs `max`",
        "plan: a node outside the loop has this name too",
        "ask: `revises` must name an agent",
        "output: ${nothing}: unknown name",
    ] {
        says(&ran.stderr, problem);
    }
    assert_eq!(run.bogie(&["flow", "check", GRAPH]).exits(2).stderr, ran.stderr);
    assert!(run.requests().is_empty() && !run.has("../bogie/runs/r"));
}

#[test]
fn a_file_that_is_no_graph_is_refused() {
    let bomb = (1..12).fold("a0: &a0 [x]\n".to_owned(), |text, n| {
        format!("{text}a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))
    });
    for (file, text, words) in [
        ("g.yaml", "", "a graph is a map"),
        ("g.yaml", "nodes: []", "expected a map from each node's name"),
        ("g.yaml", "nodes:\n  a: [", "line 2"),
        ("g.json", r#"{"nodes": {"a": {"constant": 1}, "a": {"constant": 2}}}"#, "duplicate"),
        ("g.json", &"[".repeat(100_000), "recursion limit"),
        ("g.yaml", &bomb, "g.yaml: "),
        ("g.txt", "nodes: {}", "ends in .ts, .js, .yaml or .json"),
    ] {
        Scenario::new().file(file, text).bogie(&["flow", "check", file]).exits(2).tells(words);
    }
}

#[test]
fn a_graph_is_drawn_as_mermaid() {
    let chart = graph(&format!("{GATED}\n  last: {{constant: 1, when: 'use == \"<b>\"'}}"))
        .bogie(&["flow", "check", GRAPH, "--mermaid"])
        .exits(0)
        .stdout;
    for line in [
        "flowchart TD\n  n0(\"draft\")",
        "n2{\"approve\"}",
        "n0 --> n1",
        "n2 -. comments .-> n0",
        "when use #61;#61; #34;#60;b#62;#34;",
    ] {
        says(&chart, line);
    }
}

#[test]
fn an_item_that_fails_lets_those_under_way_finish_and_starts_no_more() {
    let run = graph(
        "nodes:\n  list: {constant: ['false', sleep 0.5; touch a, touch b]}\n  each: {command: 'bash -c ${item}', for_each: list, limit: 2}",
    );
    run.run_flow(GRAPH, &[]).exits(1);
    assert!(run.has("a") && !run.has("b"));
}
