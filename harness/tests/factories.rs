//! What a program that embeds the harness can do with a `RailContext`, and what it cannot.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::collections::VecDeque;
use std::sync::Arc;

use bogie_harness::{Error, History, Home, Launch, Run, Summary};
use bogie_rail::{
    Advice, Block, Call, ChildAgent, Command, Consultation, Event, Limit, Message, Model, ModelError,
    NoOptions, Output, Purpose, Rail, RailContext, RailInfo, RailResult, Reply, Request, Stop, Toolbox,
    Usage, View, async_trait,
};
use futures_util::future::BoxFuture;
use libtest_mimic::{Arguments, Trial};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

/// A model that gives its replies in order, and keeps each request's purpose and messages.
#[derive(Default)]
struct OwnModel {
    replies: Mutex<VecDeque<Block>>,
    requests: Mutex<Vec<(Purpose, Vec<Arc<Message>>)>>,
}

#[async_trait]
impl Model for OwnModel {
    async fn complete(
        &self,
        request: &Request<'_>,
        _: &(dyn for<'t> Fn(&'t str) + Sync),
    ) -> Result<Reply, ModelError> {
        self.requests.lock().push((request.purpose, request.messages.into()));
        let block = self.replies.lock().pop_front().unwrap_or(Block::text("done"));
        Ok(Reply::new(vec![block], Stop::Done, Some(Usage::new(100, 10))))
    }
}

type Work = for<'a> fn(&'a RailContext, &'a View<'a>) -> BoxFuture<'a, RailResult<String>>;

/// Does its work after the first call of the run's own agent, or else before that agent's first turn. It warns with
/// the result.
struct Probe {
    context: RailContext,
    work: Work,
    after_tool: bool,
}

#[async_trait]
impl Rail for Probe {
    fn name(&self) -> &str {
        "probe"
    }

    async fn before_run(&self, agent: &View<'_>) -> RailResult {
        if self.after_tool {
            Ok(Advice::none())
        } else {
            Ok(Advice::none().warn((self.work)(&self.context, agent).await?))
        }
    }

    async fn after_tool(&self, agent: &View<'_>, _call: &Call, _output: &Output) -> RailResult {
        if self.after_tool {
            Ok(Advice::none().warn((self.work)(&self.context, agent).await?))
        } else {
            Ok(Advice::none())
        }
    }
}

struct Program {
    data: TempDir,
    work: TempDir,
    model: Arc<OwnModel>,
}

impl Program {
    fn new(replies: impl IntoIterator<Item = Block>) -> Self {
        let model =
            Arc::new(OwnModel { replies: Mutex::new(replies.into_iter().collect()), ..OwnModel::default() });
        Self { data: TempDir::new().unwrap(), work: TempDir::new().unwrap(), model }
    }

    fn home(&self) -> Home {
        Home::at(self.data.path()).unwrap()
    }

    fn launch(&self, settings: &[&str]) -> Launch {
        let mut launch = Launch::default();
        launch.workspace = Some(self.work.path().into());
        launch.use_model("own/model", self.model.clone());
        launch.settings.set(settings).unwrap();
        launch
    }

    fn run(&self, launch: Launch) -> Result<Summary, Error> {
        block_on(async {
            Ok(Run::start(&self.home(), Some("r"), "task", launch)
                .await?
                .finish(std::future::pending())
                .await)
        })
    }

    fn probe(&self, settings: &[&str], after_tool: bool, work: Work) -> Summary {
        let mut launch = self.launch(settings);
        let info = RailInfo::new("probe", "").when(|agent| !agent.is_child);
        launch.factories.push(
            info.factory(move |_: NoOptions, context| {
                Ok(Probe { context: context.clone(), work, after_tool })
            }),
        );
        self.run(launch).unwrap()
    }

    fn events(&self) -> Vec<Event> {
        let records = History::open(&self.home(), "r").unwrap().contents().unwrap().records;
        records.into_iter().map(|record| record.event).collect()
    }

    fn last_warning(&self) -> String {
        let text = |event| if let Event::Warning { text } = event { Some(text) } else { None };
        self.events().into_iter().rev().find_map(text).unwrap()
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

fn call(name: &str, arguments: Value) -> Block {
    Block::Call(Call::new("c", name, arguments.to_string()))
}

fn a_supplied_model_is_priced_and_budgeted_like_any_other() {
    let program = Program::new([]);
    let price = "models.\"own/model\".price={input = 1000.0, output = 1000.0}";
    let summary = program.run(program.launch(&[price])).unwrap();
    assert_eq!((summary.status.name(), &*summary.model), ("complete", "own/model"));
    assert_eq!(summary.usage.cost_usd.map(f64::from), Some(0.11));

    let program = Program::new([]);
    let summary = program.run(program.launch(&[price, "max_cost=0.01"])).unwrap();
    assert_eq!(summary.ending.unwrap().limit, Some(Limit::Cost));
    assert!(program.model.requests.lock().is_empty());
}

fn a_rails_commands_and_files_are_confined_by_the_gate() {
    let program = Program::new([]);
    program.probe(&["role=reviewer"], false, |context, _| {
        Box::pin(async {
            let touched = context.environment.run(Command::bash("touch a")).await?.code == Some(0);
            let written = context.environment.write("b".as_ref(), b"").await.is_ok();
            let escaped = context.environment.save_artifact("../c", "").await.is_ok();
            let committed = context.workspace.commit("task", "").await.is_ok();
            Ok(format!("{:?}", [touched, written, escaped, committed]))
        })
    });
    assert_eq!(program.last_warning(), "[false, false, false, false]");
    assert_eq!(program.work.path().read_dir().unwrap().count(), 0);
}

fn a_question_between_a_call_and_its_result_is_whole_is_paid_and_loses_no_checkpoint() {
    let program = Program::new([call("bash", json!({"command": "touch a"})), Block::text("harmless")]);
    let summary = program.probe(&[], true, |context, agent| {
        Box::pin(async {
            Ok(Block::words(
                &context
                    .model
                    .ask(Consultation::new("Was it?").after(&agent.state).purpose(Purpose::Summary))
                    .await?
                    .blocks,
            ))
        })
    });
    assert_eq!(program.last_warning(), "harmless");
    assert_eq!(
        (summary.turns, summary.usage.input_tokens, summary.changed_files),
        (2, 300, vec!["a".into()])
    );
    let (purpose, messages) = &program.model.requests.lock()[1];
    assert_eq!(*purpose, Purpose::Summary);
    assert!(
        matches!((&*messages[2], &*messages[3]), (Message::Result(..), Message::Note(question)) if question == "Was it?")
    );
}

fn a_question_that_the_budget_refuses_exhausts_the_run() {
    let program = Program::new([]);
    let summary = program.probe(&["max_tokens=100"], false, |context, _| {
        Box::pin(async {
            Ok(Block::words(&context.model.ask(Consultation::new("word ".repeat(500))).await?.blocks))
        })
    });
    assert_eq!(summary.ending.unwrap().limit, Some(Limit::Tokens));
    assert!(program.model.requests.lock().is_empty());
}

fn a_rails_child_gets_no_more_than_its_parent_and_spends_the_runs_budget() {
    let program = Program::new([call("bash", json!({"command": "touch a"})), Block::text("tried")]);
    let summary = program.probe(&["role=reviewer"], false, |context, _| {
        Box::pin(async {
            let child = |name: &str| {
                Ok::<_, bogie_rail::RailError>(ChildAgent::subagent(
                    name.into(),
                    context.agents.role("coder")?,
                    "write".into(),
                ))
            };
            let refusal = context.agents.run(child("../out")?).await.unwrap_err();
            let first = context.agents.run(child("helper")?).await?;
            let again = context.agents.run(child("helper")?).await?;
            Ok(format!("{refusal:.30} {:?} {:?}", first.result, again.result))
        })
    });
    assert_eq!(program.last_warning(), r#"`../out` cannot name an agent: Some("tried") Some("tried")"#);
    assert!(!program.work.path().join("a").exists());
    assert_eq!(summary.usage.input_tokens, 300);
}

fn a_memo_that_cannot_be_read_fails_the_run() {
    let program = Program::new([call("bash", json!({"command": "true"}))]);
    program.run(program.launch(&[])).unwrap();
    let journal = program.data.path().join("runs/r/journal.jsonl");
    let damaged = json!({"at": 1, "type": "remembered", "rail": "stall", "memo": {"turn": "many"}});
    std::fs::write(&journal, std::fs::read_to_string(&journal).unwrap() + &format!("{damaged}\n")).unwrap();
    let summary = block_on(async {
        Run::resume(&program.home(), "r", Some("more"), program.launch(&[]))
            .await
            .unwrap()
            .finish(std::future::pending())
            .await
    });
    assert_eq!(summary.status, "failed");
    assert!(
        summary.reason.unwrap().starts_with("the stall rail failed: its memo in the journal cannot be read")
    );
}

fn a_factory_replaces_a_built_in_rail_and_a_plain_rail_cannot() {
    let nothing = || Arc::new(Toolbox::new("shell", Vec::new()));
    let program = Program::new([call("bash", json!({"command": "touch a"}))]);
    let mut launch = program.launch(&[]);
    launch.rails.push(nothing());
    assert!(program.run(launch).unwrap_err().to_string().contains("replace it through `Launch::factories`"));

    let mut launch = program.launch(&[]);
    launch.factories.push(RailInfo::new("shell", "").usual().shared(nothing()));
    program.run(launch).unwrap();
    let is_refusal = |event: &Event| matches!(event, Event::CallEnded { output, .. } if output.text.contains("`bash` is not available"));
    assert!(program.events().iter().any(is_refusal));
}

fn a_factory_that_fails_refuses_the_run_and_keeps_its_error() {
    let program = Program::new([]);
    let mut launch = program.launch(&[]);
    let build =
        |_: NoOptions, _: &RailContext| Err::<Toolbox, _>(std::io::Error::other("no database").into());
    launch.factories.push(RailInfo::new("own", "").factory(build));
    let error = program.run(launch).unwrap_err();
    assert!(error.is_refusal() && std::error::Error::source(&error).unwrap().is::<std::io::Error>());
    assert!(History::all(&program.home()).is_empty());
}

fn main() {
    bogie_harness::init();
    macro_rules! trials {
        ($($test:ident),*) => { vec![$(Trial::test(stringify!($test), || { $test(); Ok(()) })),*] };
    }
    let trials = trials![
        a_supplied_model_is_priced_and_budgeted_like_any_other,
        a_rails_commands_and_files_are_confined_by_the_gate,
        a_question_between_a_call_and_its_result_is_whole_is_paid_and_loses_no_checkpoint,
        a_question_that_the_budget_refuses_exhausts_the_run,
        a_rails_child_gets_no_more_than_its_parent_and_spends_the_runs_budget,
        a_memo_that_cannot_be_read_fails_the_run,
        a_factory_replaces_a_built_in_rail_and_a_plain_rail_cannot,
        a_factory_that_fails_refuses_the_run_and_keeps_its_error
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}
