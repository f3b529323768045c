//! The ledger: a call reserves its upper bound from every budget above it before it is made.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::{Amount, Limit, Price, Usd};

/// A reply shorter than this cannot hold a useful call, so paying for its prompt would be waste.
const LEAST_OUTPUT: u64 = 64;

/// Limits on tokens and cost. Clones share one account.
#[derive(Clone, Debug)]
pub struct Budget {
    ledger: Arc<Ledger>,
    /// This budget's account and every one above it.
    chain: Vec<usize>,
}

/// What is left of one limit, in turns, tokens, dollars or seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Allowance {
    /// The kind of limit.
    pub limit: Limit,
    /// What is left.
    pub left: f64,
    /// What there was at first.
    pub total: f64,
}

impl Allowance {
    /// An allowance from its parts.
    pub fn new(limit: Limit, left: f64, total: f64) -> Self {
        Self { limit, left, total }
    }
}

/// One lock for a whole tree of budgets, so that a reservation is taken from all of them or none.
#[derive(Debug, Default)]
struct Ledger {
    accounts: Mutex<Vec<Account>>,
    released: Notify,
}

#[derive(Debug)]
struct Account {
    limit: Amount,
    spent: Amount,
    held: Amount,
    /// The last refusal of a call from this budget or one inside it: the account that refused, and its limit.
    refused: Option<(usize, Limit)>,
}

impl Budget {
    /// A budget of which `spent` is already gone.
    pub fn new(tokens: Option<u64>, cost: Option<Usd>, spent: Amount) -> Self {
        let budget = Self { ledger: Arc::default(), chain: Vec::new() }.child(tokens, cost);
        budget.update(|account| account.spent = spent);
        budget
    }

    /// A budget inside this one: what it spends counts against both.
    pub fn child(&self, tokens: Option<u64>, cost: Option<Usd>) -> Self {
        let limit = Amount { tokens: tokens.unwrap_or(u64::MAX), cost: cost.unwrap_or(Usd(u64::MAX)) };
        let mut accounts = self.accounts();
        accounts.push(Account { limit, spent: Amount::default(), held: Amount::default(), refused: None });
        Self { ledger: self.ledger.clone(), chain: [&self.chain[..], &[accounts.len() - 1]].concat() }
    }

    /// Counts what was spent in an earlier process against the budgets that this one has made, up to but not
    /// including `known`, which began with it.
    pub fn recall(&self, spent: Amount, known: &Self) {
        let mut accounts = self.accounts();
        for &index in self.chain.iter().filter(|index| !known.chain.contains(index)) {
            accounts[index].spent = accounts[index].spent + spent;
        }
    }

    /// The limit at which this budget's last refused call was refused, if that was a limit of `outer` or of a
    /// budget above it.
    pub fn refused_by(&self, outer: &Self) -> Option<Limit> {
        let (account, limit) = self.accounts()[*self.chain.last()?].refused?;
        outer.chain.contains(&account).then_some(limit)
    }

    /// Whether this budget or one above it has a limit of this kind.
    pub fn has_limit(&self, kind: Limit) -> bool {
        let accounts = self.accounts();
        self.chain.iter().map(|&index| accounts[index].limit).any(|limit| match kind {
            Limit::Tokens => limit.tokens < u64::MAX,
            Limit::Cost => limit.cost < Usd(u64::MAX),
            _ => false,
        })
    }

    /// What is left of each limit of this budget and of those above it.
    pub fn allowances(&self) -> Vec<Allowance> {
        let accounts = self.accounts();
        let mut allowances = Vec::new();
        for Account { limit, spent, .. } in self.chain.iter().map(|&index| &accounts[index]) {
            let left = *limit - *spent;
            if limit.tokens < u64::MAX {
                allowances.push(Allowance::new(Limit::Tokens, left.tokens as f64, limit.tokens as f64));
            }
            if limit.cost < Usd(u64::MAX) {
                allowances.push(Allowance::new(Limit::Cost, left.cost.into(), limit.cost.into()));
            }
        }
        allowances
    }

    /// Holds room for a prompt of at most `prompt` tokens and as much of `output` as is left.
    /// While calls in flight hold that room, it waits for them.
    pub async fn reserve(&self, prompt: u64, output: u64, price: &Price) -> Result<Reservation, Limit> {
        self.wait_for_room(output, |output| price.bound(prompt, output)).await
    }

    /// Holds all of `bound`, for work that cannot be made to take less. It waits as [`reserve`](Self::reserve) does.
    #[doc(hidden)]
    pub async fn reserve_all(&self, bound: Amount) -> Result<Reservation, Limit> {
        self.wait_for_room(0, |_| bound).await
    }

    async fn wait_for_room(&self, output: u64, bound: impl Fn(u64) -> Amount) -> Result<Reservation, Limit> {
        loop {
            let released = self.ledger.released.notified();
            if let Some(reservation) = self.try_reserve(output, &bound)? {
                return Ok(reservation);
            }
            released.await;
        }
    }

    fn try_reserve(&self, output: u64, bound: impl Fn(u64) -> Amount) -> Result<Option<Reservation>, Limit> {
        let mut accounts = self.accounts();
        let passed = |output: u64, count_held: bool| {
            self.chain.iter().find_map(|&index| {
                let account = &accounts[index];
                let held = if count_held { account.held } else { Amount::default() };
                let total = account.spent + held + bound(output);
                let tokens = (total.tokens > account.limit.tokens).then_some(Limit::Tokens);
                tokens
                    .or((total.cost > account.limit.cost).then_some(Limit::Cost))
                    .map(|limit| (index, limit))
            })
        };
        let (mut fits, mut most) = (LEAST_OUTPUT.min(output), output);
        if let Some((refuser, limit)) = passed(fits, false) {
            for &index in &self.chain {
                accounts[index].refused = Some((refuser, limit));
            }
            return Err(limit);
        }
        while fits < most {
            let middle = most - (most - fits) / 2;
            if passed(middle, false).is_none() { fits = middle } else { most = middle - 1 }
        }
        if passed(fits, true).is_some() {
            return Ok(None);
        }
        let held = bound(fits);
        for &index in &self.chain {
            accounts[index].held = accounts[index].held + held;
        }
        Ok(Some(Reservation { budget: self.clone(), held, output: fits, charge: held }))
    }

    fn accounts(&self) -> MutexGuard<'_, Vec<Account>> {
        self.ledger.accounts.lock()
    }

    fn update(&self, change: impl Fn(&mut Account)) {
        let mut accounts = self.accounts();
        self.chain.iter().for_each(|&index| change(&mut accounts[index]));
    }
}

/// Room held for one call. Dropped without [`settle`](Self::settle), it is charged in full, since
/// nobody knows how far the provider got.
#[derive(Debug)]
pub struct Reservation {
    budget: Budget,
    held: Amount,
    output: u64,
    charge: Amount,
}

impl Reservation {
    /// The output cap that the call must be sent with.
    pub fn output(&self) -> u64 {
        self.output
    }

    /// Holds the room through `wait`, which comes before the call is sent. Dropped meanwhile, it costs nothing.
    pub async fn hold_unsent(&mut self, wait: impl Future<Output = ()>) {
        self.charge = Amount::default();
        wait.await;
        self.charge = self.held;
    }

    /// Charges what the call really took and frees the rest.
    pub fn settle(mut self, charge: Amount) {
        self.charge = charge;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.update(|account| {
            account.held = account.held - self.held;
            account.spent = account.spent + self.charge;
        });
        self.budget.ledger.released.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Rates, Usage};

    fn usd(dollars: f64) -> Usd {
        dollars.try_into().unwrap()
    }

    #[tokio::test]
    async fn the_output_cap_shrinks_to_what_is_left() {
        let price = Price::new(Rates::new(usd(1.0), usd(10.0), None, Some(usd(2.0))), None);
        let budget = Budget::new(None, Some(usd(0.01)), Amount::default());
        let room = budget.reserve(1_000, 32_000, &price).await.unwrap();
        assert_eq!(room.output(), 800);
        room.settle(price.bound(1_000, 0));
        assert_eq!(budget.reserve(4_000, 32_000, &price).await.unwrap_err(), Limit::Cost);
    }

    #[tokio::test]
    async fn agents_at_once_never_pass_any_budget_and_use_most_of_it() {
        for seed in 0..50 {
            let limit = fastrand::Rng::with_seed(seed).u64(50_000..200_000);
            let root = Budget::new(Some(limit), None, Amount::default());
            let agents = (0..16).map(|agent| {
                let budget = root.child(Some(limit / 4), None);
                let mut rng = fastrand::Rng::with_seed(seed * 16 + agent);
                async move {
                    let mut billed = 0;
                    while let Ok(room) = budget.reserve(500, 4_000, &Price::default()).await {
                        for _ in 0..rng.u8(..4) {
                            tokio::task::yield_now().await;
                        }
                        let tokens = Usage::new(rng.u64(..=500), rng.u64(..=room.output())).total();
                        billed += tokens;
                        room.settle(Amount { tokens, cost: Usd::default() });
                    }
                    billed
                }
            });
            let bills = futures_util::future::join_all(agents).await;
            assert!(bills.iter().all(|&bill| bill <= limit / 4), "seed {seed}");
            assert!((limit - 564..=limit).contains(&bills.iter().sum()), "seed {seed}");
        }
    }
}
