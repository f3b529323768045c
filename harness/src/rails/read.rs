//! The `read` tool: numbered lines of a text file, or a picture.

use std::fmt::Write;

use std::io::{self, BufRead, BufReader, Read as _};
use std::sync::Arc;
use std::time::Duration;

use bogie_rail::{
    Effect, Environment, Output, RailFactory, RailInfo, Tool, ToolError, ToolSpec, Toolbox, async_trait,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::clients::search::{self, Mode, Query};
use crate::image::{self, IMAGE_BYTES};

const NAME: &str = "read";
const DESCRIPTION: &str = "Read a text file, each line after its number and a tab, list a folder, or look at a PNG, JPEG, GIF or WebP image.";
const LISTING_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
struct Options {
    /// The lines that are read if the model gives no `limit`.
    #[schemars(range(min = 1))]
    lines: u64,
    /// A result stops at the first line that ends after this many bytes.
    #[schemars(range(min = 1, max = 131_072))]
    output_bytes: usize,
    /// The most bytes of one line that are shown.
    #[schemars(range(min = 1, max = 131_072))]
    line_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { lines: 2000, output_bytes: 48 * 1024, line_bytes: 2000 }
    }
}

pub(super) fn factory() -> Arc<dyn RailFactory> {
    RailInfo::new(NAME, "Lets the model read files and images.").usual().tool(NAME, DESCRIPTION).factory(
        |options, context| {
            Ok(Toolbox::new(NAME, vec![Arc::new(Read { options, environment: context.environment.clone() })]))
        },
    )
}

struct Read {
    options: Options,
    environment: Arc<dyn Environment>,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    path: String,
    /// First line, from 1
    offset: Option<u64>,
    /// Number of lines
    limit: Option<u64>,
}

#[async_trait]
impl Tool for Read {
    fn spec(&self) -> ToolSpec {
        ToolSpec::of::<Arguments>(NAME, DESCRIPTION)
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let Arguments { path, offset, limit } = self.spec().parse(arguments)?;
        let cannot_read = |error| self.environment.file_error("read", &path, error);
        let options = self.options;
        let first = offset.unwrap_or(1).max(1);
        let count = limit.filter(|&limit| limit > 0).unwrap_or(options.lines);
        let file = match self.environment.open(path.as_ref()).await {
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => {
                let (skip, limit) = (first as usize - 1, Some(count as usize));
                let query = Query { path: Some(path), mode: Mode::Entries, skip, limit, ..Query::default() };
                return search::search(&*self.environment, &query, LISTING_TIME).await.map(Output::text);
            }
            opened => opened.map_err(cannot_read)?,
        };
        tokio::task::spawn_blocking(move || read_file(file, first, count, options))
            .await?
            .map_err(cannot_read)
    }
}

fn read_file(file: impl io::Read, first: u64, count: u64, options: Options) -> io::Result<Output> {
    let mut reader = BufReader::new(file);
    let start = reader.fill_buf()?;
    if image::media_type(start).is_some() {
        let mut bytes = Vec::new();
        return reader.take(IMAGE_BYTES + 1).read_to_end(&mut bytes).and_then(|_| image::to_output(&bytes));
    } else if start.contains(&0) {
        return Err(io::Error::other("it is binary, or text that is not UTF-8; use the shell"));
    }
    lines(reader, first, count, options).map(Output::text)
}

fn lines(mut reader: impl BufRead, first: u64, count: u64, options: Options) -> io::Result<String> {
    let mut number = 0;
    while number + 1 < first && reader.skip_until(b'\n')? > 0 {
        number += 1;
    }
    let mut text = String::new();
    while !reader.fill_buf()?.is_empty() {
        if number + 1 - first >= count || text.len() >= options.output_bytes {
            return Ok(format!("{text}[More follows, from offset {}.]", number + 1));
        }
        number += 1;
        let mut line = Vec::new();
        reader.by_ref().take(options.line_bytes).read_until(b'\n', &mut line)?;
        let rest = if line.ends_with(b"\n") { 0 } else { reader.skip_until(b'\n')? };
        let line = String::from_utf8_lossy(&line);
        let line = if number == 1 { line.trim_start_matches('\u{feff}') } else { &line };
        let cut = if rest > 1 { format!("[… {rest} more bytes in this line]") } else { String::new() };
        writeln!(text, "{number}\t{}{cut}", line.trim_end_matches(['\r', '\n'])).map_err(io::Error::other)?;
    }
    match (text.is_empty(), number) {
        (false, _) => Ok(text),
        (true, 0) => Ok("[The file is empty.]".into()),
        (true, _) => Err(io::Error::other(format!("offset {first} is past its last line, {number}"))),
    }
}
