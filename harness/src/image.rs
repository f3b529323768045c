//! Checks that providers will take an image, and makes a tool's result of it.

use std::io;

use base64::prelude::{BASE64_STANDARD, Engine};
use bogie_rail::{Image, Output};
use imagesize::ImageType;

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
            "an image may have {IMAGE_BYTES} bytes and {IMAGE_PIXELS} pixels a side; read a smaller copy"
        );
        return Err(io::Error::other(limit));
    }
    let mut output = Output::text(format!("An image of {} by {} pixels.", size.width, size.height));
    output.images.push(Image::new(media_type, BASE64_STANDARD.encode(bytes)));
    Ok(output)
}
