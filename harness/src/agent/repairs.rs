//! Gets the model's next reply. If the provider refuses the request, it tries the repairs that rails offer, and keeps
//! the one that is accepted.

use std::sync::Arc;

use bogie_rail::{Advice, Ending, Event, ModelError, ModelErrorKind, Proposal, View};

use super::Agent;
use super::hooks::catch_panic;
use super::model_client::Failure;
use super::retries::{LASTING_FAILURE, Patience, Retries};

/// The most requests that are made to repair one refusal.
const MOST_REPAIRS: usize = 8;

/// How a search for a repair ends.
enum Search {
    /// The model has replied, and the reply is recorded.
    Replied,
    NothingHelps,
    /// A request failed in another way than by a refusal.
    Failed(Box<Failure>),
}

impl Agent {
    /// Asks for the next turn and records it. The inner error is one that neither retries nor repairs cured.
    pub(super) async fn ask_model(&self) -> Result<Result<(), ModelError>, Ending> {
        let access = &self.model.access;
        let mut retries = Retries::new(&access.routes, access.patience);
        let mut waiting = None;
        let outcome = loop {
            let Err(mut failure) = self.model.turn(&[], &mut retries, &mut waiting).await? else {
                break Ok(());
            };
            let search = match failure.error.is_internal_error() {
                true => self.test_internal_error(&failure, &retries).await?,
                false => self.try_repairs(&failure, failure.error.clone()).await?,
            };
            match search {
                Search::Replied => break Ok(()),
                Search::NothingHelps => {}
                Search::Failed(other) => failure = *other,
            }
            if !failure.is_final {
                continue;
            }
            let Failure { error, route, findings, .. } = failure;
            if route > 0 && matches!(error.kind, ModelErrorKind::Rejected | ModelErrorKind::Reasoning) {
                // The agent's own model has not refused anything, so this is still its outage.
                self.record(Event::Warning { text: format!("a fallback cannot be used: {error}") })?;
                retries.give_up(route..route + 1);
                if retries.next().is_some() {
                    continue;
                }
                let own = &access.own().connection.name;
                break Err(ModelError::new(
                    ModelErrorKind::Transient,
                    format!("{own} is down, and so is {error}"),
                ));
            }
            // Rails can now cut the context for the model that refused it.
            if !error.is_providers_failure() {
                findings.into_iter().try_for_each(|event| self.record(event))?;
            }
            break Err(error);
        };
        self.model.end_pause(&mut retries)?;
        Ok(outcome)
    }

    /// Tries repairs after HTTP 500s, but only if the request is what causes them. A repair that was sent as an outage
    /// ended would be accepted whether or not it was needed.
    async fn test_internal_error(&self, failure: &Failure, retries: &Retries) -> Result<Search, Ending> {
        let mut error = failure.error.clone();
        if retries.down_for(failure.route) >= LASTING_FAILURE {
            // By now it counts as a refusal, for which rails also offer the repairs that lose more.
            error.kind = ModelErrorKind::Rejected;
        }
        if self.offered_repairs(&failure.findings, &error).await.is_empty()
            || !self.model.probe(failure.route).await?
        {
            return Ok(Search::NothingHelps);
        }
        match self.try_once(&[], failure).await? {
            Ok(()) => Ok(Search::Replied),
            Err(again) if again.error.is_internal_error() => self.try_repairs(failure, error).await,
            Err(_) => Ok(Search::NothingHelps),
        }
    }

    /// Tries what rails offer for `error`: each repair alone, and then with the last of them as a base.
    async fn try_repairs(&self, refusal: &Failure, mut error: ModelError) -> Result<Search, Ending> {
        if !is_refusal(&error) {
            return Ok(Search::NothingHelps);
        }
        let mut base = refusal.findings.clone();
        let mut known = signature(&error);
        let mut tried = 0;
        loop {
            let mut repairs = self.offered_repairs(&base, &error).await;
            let mut uncovered = None;
            for repair in &repairs {
                tried += 1;
                let events = [&base[..], repair].concat();
                let Err(failure) = self.try_once(&events, refusal).await? else {
                    return Ok(Search::Replied);
                };
                let is_outage = refusal.error.is_internal_error() && failure.error.kind.may_pass();
                if !is_refusal(&failure.error) {
                    return Ok(if is_outage { Search::NothingHelps } else { Search::Failed(failure.into()) });
                } else if tried >= MOST_REPAIRS {
                    return Ok(Search::NothingHelps);
                } else if signature(&failure.error) != known {
                    uncovered = Some((events, failure));
                    break;
                }
            }
            if let Some((events, other)) = uncovered {
                // The repair has cured one cause, and laid another bare. Whatever that is, its cure must be as tentative,
                // so it is asked for as that of a plain refusal.
                known = signature(&other.error);
                base = [events, other.findings].concat();
                error = other.error;
                error.kind = ModelErrorKind::Rejected;
                error.status = Some(400);
            } else if let Some(last) = repairs.pop() {
                base.extend(last);
            } else {
                return Ok(Search::NothingHelps);
            }
        }
    }

    /// Asks the model that gave `refusal` for a turn after `events`. It waits out an outage, unless the refusal may be one.
    async fn try_once(&self, events: &[Event], refusal: &Failure) -> Result<Result<(), Failure>, Ending> {
        let access = &self.model.access;
        let retries = if refusal.error.is_internal_error() { Some(0) } else { access.patience.retries };
        let patience = Patience { retries, internal_error_retries: Some(1), ..access.patience };
        let mut retries = Retries::new(&access.routes, patience).only(refusal.route);
        let outcome = self.model.turn(events, &mut retries, &mut None).await?;
        self.model.end_pause(&mut retries)?;
        Ok(outcome)
    }

    /// Each repair that a rail offers for the state after `base`, as the events that make it.
    async fn offered_repairs(&self, base: &[Event], error: &ModelError) -> Vec<Vec<Event>> {
        let state = Arc::new(self.state().after(base));
        let mut repairs = Vec::new();
        for rail in self.stack.rails() {
            let view = View::new(state.clone(), &self.stack, rail.name());
            match view.checked(catch_panic(rail.repairs(&view, error)).await) {
                Ok(offered) => {
                    repairs.extend(offered.into_iter().map(|advice| events_of(rail.name(), advice)))
                }
                Err(error) => {
                    let text = format!("the {} rail failed: {error}", rail.name());
                    self.model.journal.show(Event::Warning { text });
                }
            }
        }
        repairs
    }
}

/// True if the request itself may be what the provider could not take.
pub(super) fn is_refusal(error: &ModelError) -> bool {
    use ModelErrorKind::{Overflow, Reasoning, Rejected};
    matches!(error.kind, Overflow | Reasoning | Rejected) || error.is_internal_error()
}

/// What tells one refusal from another. Words with digits are left out, since counts and ids change with each request.
fn signature(error: &ModelError) -> (Option<u16>, String) {
    let words = error.message.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit()));
    (error.status, words.collect())
}

fn events_of(rail: &str, advice: Advice) -> Vec<Event> {
    let event = |proposal| match proposal {
        Proposal::Note(text) => Some(Event::Note { rail: rail.into(), text }),
        Proposal::Warn(text) => Some(Event::Warning { text }),
        Proposal::Remember(memo) => Some(Event::Remembered { rail: rail.into(), memo }),
        Proposal::Rewrite(rewrite) => Some(Event::Rewritten { rail: rail.into(), rewrite }),
        _ => None,
    };
    advice.into_iter().filter_map(event).collect()
}
