//! A JavaScript engine on a thread of its own. It gets one message at a time, and runs until the script can
//! do no more.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use parking_lot::Mutex;
use rquickjs::{CatchResultExt, CaughtError, Context, Ctx, Function, Module, Runtime};
use serde_json::{Value, json};

use super::modules::{Modules, PRELUDE};
use crate::error::{Error, Result};

const MEMORY_BYTES: usize = 256 << 20;
const STACK_BYTES: usize = 1 << 20;
/// How long a script may compute between two steps.
const MAX_COMPUTE_TIME: Duration = Duration::from_secs(5);

/// Answers a script's request without waiting. An error is thrown in the script.
pub(super) type RequestHandler = Box<dyn Fn(Value) -> Result<Value> + Send>;

/// The handle of the engine's thread. Dropping it stops the script.
pub(super) struct Engine {
    messages: mpsc::Sender<(Value, oneshot::Sender<Result<()>>)>,
    dropped: Arc<AtomicBool>,
}

impl Engine {
    pub fn start(modules: Modules, bridge: RequestHandler) -> Result<Self> {
        let (messages, inbox) = mpsc::channel::<(Value, oneshot::Sender<Result<()>>)>();
        let dropped = Arc::new(AtomicBool::new(false));
        let stopped = dropped.clone();
        let serve = move || {
            let interpreter = Interpreter::new(modules, bridge, stopped);
            for (message, done) in inbox {
                let _gone = done.send(
                    interpreter
                        .as_ref()
                        .map_err(Error::clone)
                        .and_then(|interpreter| interpreter.handle(&message)),
                );
            }
        };
        std::thread::Builder::new().stack_size(8 * STACK_BYTES).spawn(serve).map_err(Error::from_source)?;
        Ok(Self { messages, dropped })
    }

    /// Sends a message to the prelude, and waits until all the code that it sets off has run.
    pub async fn send(&self, message: Value) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        let _dead = self.messages.send((message, done));
        outcome.await.unwrap_or_else(|_| Err(Error::invalid("the script's engine has died")))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.dropped.store(true, Ordering::Relaxed);
    }
}

struct Interpreter {
    context: Context,
    modules: Modules,
    deadline: Arc<Mutex<Instant>>,
    is_late: Arc<dyn Fn() -> bool + Send + Sync>,
}

impl Interpreter {
    fn new(modules: Modules, bridge: RequestHandler, dropped: Arc<AtomicBool>) -> Result<Self> {
        let runtime = Runtime::new().map_err(Error::from_source)?;
        let deadline = Arc::new(Mutex::new(Instant::now() + MAX_COMPUTE_TIME));
        let limit = deadline.clone();
        let is_late = Arc::new(move || dropped.load(Ordering::Relaxed) || Instant::now() > *limit.lock());
        let interrupt = is_late.clone();
        runtime.set_interrupt_handler(Some(Box::new(move || interrupt())));
        runtime.set_memory_limit(MEMORY_BYTES);
        runtime.set_max_stack_size(STACK_BYTES);
        runtime.set_loader(modules.clone(), modules.clone());
        let context = Context::full(&runtime).map_err(Error::from_source)?;
        let ask = move |request: String| {
            let answer = serde_json::from_str(&request)
                .map_err(|error| Error::in_context("this cannot be passed on as JSON", error));
            answer
                .and_then(&bridge)
                .map_or_else(|error| json!({"error": error.to_string()}), |value| json!({"value": value}))
                .to_string()
        };
        let interpreter = Self { context, modules, deadline, is_late };
        interpreter.with(|context| {
            context.globals().set("bogieAsk", Function::new(context.clone(), ask)?)?;
            Module::import(context, PRELUDE)?.finish::<rquickjs::Value<'_>>().map(drop)
        })?;
        Ok(interpreter)
    }

    fn handle(&self, message: &Value) -> Result<()> {
        *self.deadline.lock() = Instant::now() + MAX_COMPUTE_TIME;
        self.with(|context| {
            context.globals().get::<_, Function<'_>>("bogieHandle")?.call::<_, ()>((message.to_string(),))?;
            // An interrupt cannot be caught, so it ends even an endless chain of promises.
            context.drain_jobs().map_err(|job| {
                job.into_value(context).map_or_else(|error| error, |thrown| context.throw(thrown))
            })?;
            if (self.is_late)() { Err(rquickjs::Error::Exception) } else { Ok(()) }
        })
    }

    fn with(&self, work: impl for<'js> FnOnce(&Ctx<'js>) -> rquickjs::Result<()>) -> Result<()> {
        self.context.with(|context| {
            let (message, stack) = match work(&context).catch(&context) {
                Ok(()) => return Ok(()),
                Err(CaughtError::Exception(error)) => {
                    (error.message().unwrap_or_default(), error.stack().unwrap_or_default())
                }
                Err(other) => (other.to_string(), String::new()),
            };
            let late = format!("the script computed for {} s without a step", MAX_COMPUTE_TIME.as_secs());
            Err(script_error(&self.modules, if (self.is_late)() { &late } else { &message }, &stack))
        })
    }
}

/// The error for an exception in the script, with the file and line of the script's own source.
pub(super) fn script_error(modules: &Modules, message: &str, stack: &str) -> Error {
    let message = match message {
        "null" | "InternalError: out of memory" | "out of memory" => {
            format!("the script ran out of memory; it may use {} MiB", MEMORY_BYTES >> 20)
        }
        _ => bogie_rail::clip(message, 4000).into(),
    };
    Error::invalid(
        modules.locate(stack).map_or_else(|| message.clone(), |location| format!("{location}: {message}")),
    )
}
