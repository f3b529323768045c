//! Gets the model's next reply. If the provider refuses the request, it tries the repairs that rails offer, and keeps
//! the one that is accepted.

use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{Advice, Ending, Event, ModelError, ModelErrorKind, Proposal, View};

use super::Agent;
use super::hooks::catch_panic;
use super::model_client::Failure;
use super::retries::{Patience, Retries};

/// The most requests that are made to repair one refusal.
const MOST_REPAIRS: usize = 8;
/// A run of HTTP 500s that has lasted this long counts as a refusal, for which every kind of repair is tried.
const LASTING_FAILURE: Duration = Duration::from_secs(600);

impl Agent {
    /// Asks for the next turn and records it. The inner error is one that neither retries nor repairs cured.
    pub(super) async fn ask_model(&self) -> Result<Result<(), ModelError>, Ending> {
        let access = &self.model.access;
        let mut retries = Retries::new(&access.routes, access.patience);
        let mut waiting = None;
        loop {
            let Err(mut failure) = self.model.turn(&[], &mut retries, &mut waiting).await? else {
                return Ok(Ok(()));
            };
            match self.try_repairs(&failure, retries.down_for(failure.route)).await? {
                Ok(true) => return self.model.end_pause(&mut retries).map(Ok),
                Ok(false) => {}
                Err(other) => failure = other,
            }
            if failure.is_final {
                self.model.end_pause(&mut retries)?;
                // Rails can now cut the context for the model that refused it.
                if !failure.error.is_providers_failure() {
                    failure.findings.into_iter().try_for_each(|event| self.record(event))?;
                }
                return Ok(Err(failure.error));
            }
        }
    }

    /// Whether a repair was accepted. The error is a failure of another kind, which ends the search.
    async fn try_repairs(
        &self,
        refusal: &Failure,
        failing_for: Duration,
    ) -> Result<Result<bool, Failure>, Ending> {
        let access = &self.model.access;
        let mut error = refusal.error.clone();
        if !is_refusal(&error) {
            return Ok(Ok(false));
        }
        // A repair that waited out an outage would be accepted whether or not it was needed.
        let may_be_outage = error.is_internal_error();
        let retries = if may_be_outage { Some(0) } else { access.patience.retries };
        let patience = Patience { retries, internal_error_retries: Some(1), ..access.patience };
        if may_be_outage && failing_for >= LASTING_FAILURE {
            error.kind = ModelErrorKind::Rejected;
        }
        let mut base = refusal.findings.clone();
        let mut is_too_large = error.kind == ModelErrorKind::Overflow;
        let mut tried = 0;
        loop {
            let mut repairs = self.offered_repairs(&base, &error).await;
            let mut uncovered = None;
            for repair in &repairs {
                tried += 1;
                let events = [&base[..], repair].concat();
                let mut retries = Retries::new(&access.routes, patience).only(refusal.route);
                let Err(failure) = self.model.turn(&events, &mut retries, &mut None).await? else {
                    return Ok(Ok(true));
                };
                if !is_refusal(&failure.error) {
                    return Ok(if may_be_outage && failure.error.kind.may_pass() {
                        Ok(false)
                    } else {
                        Err(failure)
                    });
                } else if tried >= MOST_REPAIRS {
                    return Ok(Ok(false));
                } else if failure.error.kind == ModelErrorKind::Overflow && !is_too_large {
                    uncovered = Some((events, failure));
                    break;
                }
            }
            if let Some((events, overflow)) = uncovered {
                // The repair has cured one cause, and the size is another. Its cure must be as tentative, so it is asked
                // for as that of a plain refusal.
                is_too_large = true;
                base = [events, overflow.findings].concat();
                error = overflow.error;
                error.kind = ModelErrorKind::Rejected;
                error.status = Some(400);
            } else if let Some(last) = repairs.pop() {
                base.extend(last);
            } else {
                return Ok(Ok(false));
            }
        }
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
fn is_refusal(error: &ModelError) -> bool {
    use ModelErrorKind::{Overflow, Reasoning, Rejected};
    matches!(error.kind, Overflow | Reasoning | Rejected) || error.is_internal_error()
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
