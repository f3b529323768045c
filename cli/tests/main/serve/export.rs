//! `bogie show --html`.

use super::obedient;
use crate::scenario::{Scenario, says};
use crate::server::*;

#[test]
fn one_page_holds_a_flow_its_agents_and_its_changes() {
    let s = obedient("").file("a.txt", "old\n");
    s.run_flow("solo", &["$ echo new > a.txt | It is **mended**."]).exits(0);
    let page = s.bogie(&["show", "r", "--html"]).exits(0).stdout;
    for words in
        ["<!DOCTYPE html>", "echo new &gt; a.txt", "It is <strong>mended</strong>", "-old</td>", "+new</td>"]
    {
        says(&page, words);
    }
    for link in page.split("href=\"").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        says(&page, &format!("id=\"{}\"", link.strip_prefix('#').unwrap()));
    }
    assert_eq!(["<script", "<link", "src=", "url("].iter().find(|load| page.contains(**load)), None);
    let served = s.serve(&[]).get("/api/runs/r/html");
    assert_eq!(served.body, page);
    says(&served.head, "attachment; filename=\"r.html\"");

    let step = s.events("delegated")[0]["agent"].as_str().unwrap()[..6].to_owned();
    says(&s.bogie(&["show", &format!("r/{step}"), "--html"]).exits(0).stdout, "<strong>mended</strong>");
    s.bogie(&["show", "r", "--html", "--json"]).exits(2);
    s.bogie(&["show", "nobody", "--html"]).exits(2).tells("there is no run");
}

#[test]
fn markdown_links_only_to_the_web_and_loads_no_picture() {
    let words = "[a](javascript:alert(1)) [b](https://example.test/?a=\"b\") ![c](https://example.test/c.png) \
                 [d](#/runs) &#27;[2J\n\n<iframe src=x>\n\n| e |\n|--:|\n| f |";
    let s = Scenario::new().model([answer(words)]);
    s.run(&[]).exits(0);
    let page = s.bogie(&["show", "r", "--html"]).exits(0).stdout;
    for shown in [
        "a (javascript:alert(1))",
        "href=\"https://example.test/?a=&quot;b&quot;\"",
        "d (#/runs)",
        "<td>f</td>",
    ] {
        says(&page, shown);
    }
    assert_eq!(
        ["\"javascript:", "<img", "<iframe", "\u{1b}"].iter().find(|markup| page.contains(**markup)),
        None
    );
}
