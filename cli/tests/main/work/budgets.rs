//! How the items share the run's budget.

use super::*;
use crate::scenario::says;

const PRICE: &str = "models.'compatible/m' = { price = { input = 1.0, output = 1.0 }, max_output = 1000 }";

/// An item of so many turns, which cost more and more.
fn long(name: &str, turns: usize) -> String {
    format!(
        "- [ ] Long {name}\n{}",
        String::from_iter((0..turns).map(|turn| format!("  $ echo {turn} | tee -a {name}\n")))
    )
}

fn billed(s: &Scenario) -> u64 {
    s.requests().iter().map(|request| request.tokens() + 10).sum()
}

#[test]
fn a_greedy_item_waits_until_the_others_have_had_their_share_and_a_spent_budget_is_no_success() {
    let s = backlog(&(long("x", 40) + &making("a") + &making("b"))).config(PRICE);
    s.work(&["-j", "1", "--max-tokens", "50000"]).exits(4);
    assert_eq!(s.of_items("status"), "pending complete complete");
    assert!((35_000..=50_000).contains(&billed(&s)), "{}", billed(&s));
    says(&s.bogie(&["diff", "r", "--item", "1"]).exits(0).stdout, "+0\n+1\n+2\n");

    s.work(&["--max-tokens", "500000"]).exits(0);
    assert_eq!((s.requests_of("Long x"), s.sh("git show bogie/long-x:x | wc -l")), (41, "40\n".into()));
    let of_items: u64 = s.items().iter().map(|item| item["usage"]["input_tokens"].as_u64().unwrap()).sum();
    assert_eq!(of_items + 10 * s.requests().len() as u64, billed(&s));
}

#[test]
fn an_item_is_parked_at_its_cost_and_goes_on_when_that_is_raised() {
    let s = backlog(&(long("x", 12) + &making("a"))).config(PRICE);
    s.work(&["--item-cost", "0.012"]).exits(3);
    says(&s.of_items("reason"), "could pass --item-cost 0.012; raise that");
    assert!(s.items()[0]["usage"]["cost_usd"].as_f64().unwrap() <= 0.012);
    s.work(&["--item-cost", "1"]).exits(0);
    assert_eq!((s.requests_of("Long x"), s.branches()), (13, "bogie/long-x bogie/make-a main".into()));
}
