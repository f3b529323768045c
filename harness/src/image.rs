//! Checks that providers will take an image, and makes a tool's result or an attachment of it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use bogie_rail::{Image, Output};
use imagesize::ImageType;

use crate::error::Error;

/// The strictest provider takes 5 MiB of base64, and 8,000 pixels a side. An image that a provider refuses
/// stays in the context, so it would fail every later request too.
pub(crate) const IMAGE_BYTES: u64 = 3_750_000;
const IMAGE_PIXELS: usize = 8000;

/// The media type of the image that begins with these bytes, if it is of a kind that providers take.
pub(crate) fn media_type(start: &[u8]) -> Option<&'static str> {
    match imagesize::image_type(start).ok()? {
        ImageType::Png => Some("image/png"),
        ImageType::Jpeg => Some("image/jpeg"),
        ImageType::Gif if start.contains(&0) => Some("image/gif"),
        ImageType::Webp => Some("image/webp"),
        _ => None,
    }
}

/// The image as a tool's result, or an error if a provider would refuse it.
pub(crate) fn to_output(bytes: &[u8]) -> io::Result<Output> {
    let media_type =
        media_type(bytes).ok_or_else(|| io::Error::other("it is not a PNG, JPEG, GIF or WebP image"))?;
    let size = imagesize::blob_size(bytes)
        .map_err(|error| io::Error::other(format!("the image is damaged: {error}")))?;
    if bytes.len() as u64 > IMAGE_BYTES || size.width.max(size.height) > IMAGE_PIXELS {
        let limit = format!(
            "an image may have {IMAGE_BYTES} bytes and {IMAGE_PIXELS} pixels a side; use a smaller copy"
        );
        return Err(io::Error::other(limit));
    }
    let mut output = Output::text(format!("An image of {} by {} pixels.", size.width, size.height));
    output.images.push(Image::new(media_type, BASE64_STANDARD.encode(bytes)));
    Ok(output)
}

/// A picture that a person gives with a message.
#[derive(Clone, Debug)]
pub struct Attachment {
    pub(crate) name: String,
    pub(crate) image: Image,
}

impl Attachment {
    /// The picture in the file `path`.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(IMAGE_BYTES + 1).read_to_end(&mut bytes));
        read.map_err(Error::in_file(path))?;
        Self::new(&path.to_string_lossy(), &bytes)
    }

    /// The picture in `base64`, as an editor sends it.
    pub fn decode(name: &str, base64: &str) -> Result<Self, Error> {
        Self::new(name, &BASE64_STANDARD.decode(base64.trim()).map_err(Error::in_file(name.as_ref()))?)
    }

    fn new(name: &str, bytes: &[u8]) -> Result<Self, Error> {
        let image = to_output(bytes).map_err(Error::in_file(name.as_ref()))?.images.swap_remove(0);
        Ok(Self { name: name.into(), image })
    }
}
