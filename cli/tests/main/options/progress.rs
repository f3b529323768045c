//! The options for a model that goes round in circles, or whose replies are cut off or empty.

use super::Starts;
use crate::scenario::Scenario;
use crate::server::*;

cases! {
    [rails.stall]
    warn_repeats = 2, |set| stalled(set, same_call).turns_before_warning(), 3 => 2;
    stop_repeats = 4, |set| stalled(set, same_call).requests().len(), 6 => 4;
    warn_fruitless_turns = 4, |set| stalled(set, refused_call).turns_before_warning(), 10 => 4;
    stop_fruitless_turns = 12, |set| stalled(set, refused_call).requests().len(), 20 => 12;
    patience_with_jobs = 2, |set| stalled(set, polls_of_a_job).requests().len(), 31 => 13;
    remembered_calls = 1, exit_code_of_a_circle_of_two, Some(3) => Some(0);
    warning_prompt = "Stop by {limit}.", |set| stalled(set, same_call).requests()[3].last_message(),
        Starts("Warning: no progress, as the call") => "Stop by 6.";

    [rails.recovery]
    tries = 5, empty_replies_before_failing, 3 => 5;
    cut_off_prompt = "Be brief.", |set| note_after(set, Reply { hit_cap: true, ..answer("It is") }),
        Starts("Your reply was cut off.") => "Be brief.";
    empty_prompt = "Speak up.", |set| note_after(set, answer("")),
        Starts("Your reply was empty.") => "Speak up.";
    text_call_prompt = "Really call.", |set| note_after(set, answer("<function=bash>")),
        Starts("Your reply had a tool call as text") => "Really call.";
}

fn same_call(_turn: usize) -> Reply {
    read("a")
}

fn polls_of_a_job(turn: usize) -> Reply {
    match turn {
        0 => call("bash", serde_json::json!({"command": "sleep 600", "background": true})),
        _ => read("a"),
    }
}

fn refused_call(turn: usize) -> Reply {
    read(&format!("missing-{turn}"))
}

fn stalled(set: &[&str], reply: fn(usize) -> Reply) -> Scenario {
    let s = Scenario::new().file("a", "text").calls((0..40).map(reply));
    s.run(set).exits(3).tells("no progress");
    s
}

fn exit_code_of_a_circle_of_two(set: &[&str]) -> Option<i32> {
    let s = Scenario::new().file("a", "text").file("b", "text");
    s.calls((0..16).map(|turn| read(["a", "b"][turn % 2]))).run(set).code
}

fn empty_replies_before_failing(set: &[&str]) -> usize {
    let s = Scenario::new().model_by(|_| answer(""));
    s.run(set).exits(1);
    s.requests().len()
}

fn note_after(set: &[&str], reply: Reply) -> String {
    let s = Scenario::new().calls([reply]);
    s.run(set).exits(0);
    s.last().last_message()
}
