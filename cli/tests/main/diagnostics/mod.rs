//! What language servers add to a request. `mock.sh` stands in for one, except in `real`.

mod faults;
mod news;
mod real;

use crate::scenario::Scenario;
use crate::server::Request;

/// So long that no test depends on the speed of the machine.
const PATIENT: &str = "[diagnostics]\nwait = '4m'\n";
/// Lets the mock server and the agent's commands reach `../log`.
const LOG: [&str; 2] = ["--allow-write", "../log"];

impl Scenario {
    /// Installs `program` under `name`, where Bogie looks for servers.
    fn serving(self, name: &str, program: impl AsRef<std::path::Path>) -> Self {
        std::fs::create_dir_all(self.path("../servers")).unwrap();
        std::os::unix::fs::symlink(program, self.path("../servers").join(name)).unwrap();
        self.config(PATIENT)
    }

    /// A workspace whose Python server is the mock, behaving as `manner` says.
    fn mocked(manner: &str) -> Self {
        let s = Self::new().file("../mock.sh", include_str!("mock.sh")).file("../log/starts", "");
        s.sh("chmod +x ../mock.sh");
        s.serving("ty", "../mock.sh").env("MOCK", manner)
    }

    /// What each request after the first was told that the one before it was not.
    pub fn notes(&self) -> Vec<String> {
        self.requests().iter().skip(1).map(news_in).collect()
    }

    fn starts(&self) -> usize {
        self.text("../log/starts").lines().count()
    }
}

/// The note after the model's last reply, or nothing.
fn news_in(request: &Request) -> String {
    let fresh = request.messages().iter().rev().take_while(|message| message["role"] != "assistant");
    let texts =
        fresh.filter(|message| message["role"] == "user").filter_map(|message| message["content"].as_str());
    let notes: Vec<_> = texts.flat_map(|text| text.split("[Bogie] Diagnostics. ").skip(1)).collect();
    assert!(notes.len() <= 1, "{notes:?}");
    notes.concat().replace("New since your changes:\n", "")
}
