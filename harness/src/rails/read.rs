//! The `read` tool: numbered lines of a text file, or a picture.

use std::fmt::Write;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read as _};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bogie_rail::{Effect, Image, Output, Tool, ToolError, ToolSpec, async_trait};
use imagesize::ImageType;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Site;

const MOST_LINES: u64 = 2000;
const MOST_BYTES: usize = 48 * 1024;
const LINE_BYTES: u64 = 2000;
/// The strictest provider takes 5 MiB of base64, and 8,000 pixels a side. A picture that is refused would
/// fail every later request too.
const IMAGE_BYTES: u64 = 3_750_000;
const IMAGE_PIXELS: usize = 8000;

pub(super) struct Read(pub Arc<Site>);

#[derive(Deserialize)]
struct Arguments {
    path: String,
    offset: Option<u64>,
    limit: Option<u64>,
}

#[async_trait]
impl Tool for Read {
    fn spec(&self) -> ToolSpec {
        let properties = json!({
            "path": {"type": "string"},
            "offset": {"type": "integer", "description": "First line, from 1"},
            "limit": {"type": "integer", "description": "Number of lines"},
        });
        let description = "Read a text file, each line after its number and a tab, or look at a PNG, JPEG, GIF or WebP image.";
        ToolSpec::new("read", description, properties, &["path"])
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn run(&self, arguments: Value) -> Result<Output, ToolError> {
        let Arguments { path, offset, limit } = super::arguments::parse(&self.spec(), arguments)?;
        let file = self.0.open(&path).await.map_err(self.0.cannot("read", &path))?;
        let (first, count) =
            (offset.unwrap_or(1).max(1), limit.filter(|&limit| limit > 0).unwrap_or(MOST_LINES));
        let output = tokio::task::spawn_blocking(move || look(file, first, count)).await?;
        output.map_err(self.0.cannot("read", &path))
    }
}

fn look(file: File, first: u64, count: u64) -> io::Result<Output> {
    let mut reader = BufReader::new(file);
    let start = reader.fill_buf()?;
    if media_type(start).is_some() {
        let mut bytes = Vec::new();
        return reader.take(IMAGE_BYTES + 1).read_to_end(&mut bytes).and_then(|_| picture(&bytes));
    } else if start.contains(&0) {
        return Err(io::Error::other("it is binary, or text that is not UTF-8; use the shell"));
    }
    lines(reader, first, count).map(Output::text)
}

fn media_type(start: &[u8]) -> Option<&'static str> {
    match imagesize::image_type(start).ok()? {
        ImageType::Png => Some("image/png"),
        ImageType::Jpeg => Some("image/jpeg"),
        ImageType::Gif if start.contains(&0) => Some("image/gif"),
        ImageType::Webp => Some("image/webp"),
        _ => None,
    }
}

/// An image as a result, if providers take it.
pub(super) fn picture(bytes: &[u8]) -> io::Result<Output> {
    let media_type =
        media_type(bytes).ok_or_else(|| io::Error::other("it is not a PNG, JPEG, GIF or WebP image"))?;
    let size = imagesize::blob_size(bytes)
        .map_err(|error| io::Error::other(format!("the image is damaged: {error}")))?;
    if bytes.len() as u64 > IMAGE_BYTES || size.width.max(size.height) > IMAGE_PIXELS {
        let limit = format!(
            "an image may have {IMAGE_BYTES} bytes and {IMAGE_PIXELS} pixels a side; read a smaller copy"
        );
        return Err(io::Error::other(limit));
    }
    let mut output = Output::text(format!("An image of {} by {} pixels.", size.width, size.height));
    output.images.push(Image::new(media_type, BASE64_STANDARD.encode(bytes)));
    Ok(output)
}

fn lines(mut reader: impl BufRead, first: u64, count: u64) -> io::Result<String> {
    let mut number = 0;
    while number + 1 < first && reader.skip_until(b'\n')? > 0 {
        number += 1;
    }
    let mut text = String::new();
    while !reader.fill_buf()?.is_empty() {
        if number + 1 - first >= count || text.len() >= MOST_BYTES {
            return Ok(format!("{text}[More follows, from offset {}.]", number + 1));
        }
        number += 1;
        let mut line = Vec::new();
        reader.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line)?;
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
