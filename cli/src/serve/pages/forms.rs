//! The parts that several forms share. A control's name is the path of its field in the request's JSON.

use maud::{Markup, html};

pub fn field(label: &str, control: Markup) -> Markup {
    html! { label.field { span { (label) } (control) } }
}

/// The element in which the page's script shows why a request was refused. `data-kept` preserves it when the
/// page refreshes.
pub fn refusal() -> Markup {
    html! { p.refusal role="alert" data-kept {} }
}

/// A search box, whose text becomes the field `search` of the page's query.
pub fn search(label: &str, words: &str) -> Markup {
    html! {
        input type="search" data-query="search" data-key="/" value=(words) placeholder=(label) aria-label=(label);
    }
}

pub fn limits() -> Markup {
    let count = |name: &str| html! { input name={ "settings." (name) } type="number" min="1" step="1"; };
    html! {
        (field("Cost limit, in $", html! { input name="settings.max_cost" type="number" min="0" step="any"; }))
        (field("Turn limit", count("max_turns")))
        (field("Token limit", count("max_tokens")))
        (field("Time limit", html! { input name="settings.timeout" placeholder="such as 20m"; }))
    }
}

pub fn check() -> Markup {
    let control = html! { input.code name="settings.check" data-as="lines" placeholder="such as make test"; };
    field("Check: a command that must pass", control)
}

/// The fields for the settings that any new run may be given.
pub fn settings() -> Markup {
    html! {
        details.options {
            summary { "Model, limits and more" }
            .fields {
                (field("Model", html! { input name="settings.model" placeholder="PROVIDER/NAME"; }))
                (field("Endpoint", html! {
                    input name="settings.base_url" type="url" placeholder="the provider’s own";
                }))
                (field("Role", html! { input name="settings.role" list="roles" placeholder="coder"; }))
                (field("Name of the run", html! { input name="id"; }))
                (limits())
            }
            datalist #roles {
                @for role in ["coder", "explorer", "planner", "reviewer", "tester", "minimal"] {
                    option value=(role) {}
                }
            }
            (field("Goal: what a judge must find to be true", html! { input name="settings.goal"; }))
            (field("Protected paths, one on each line", html! {
                textarea.code name="settings.protect" data-as="lines" rows="2" {}
            }))
            (field("Paths whose present files are protected, and where new ones may be added", html! {
                textarea.code name="settings.protect_existing" data-as="lines" rows="2" {}
            }))
            label.choice {
                input type="checkbox" name="worktree"; "Work in a private workspace, and leave the changes on a branch"
            }
        }
    }
}
