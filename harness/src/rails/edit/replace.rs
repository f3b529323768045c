//! Replaces one piece of text with another.

use std::ops::Range;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use super::lines::{self, Indents};

/// The most that a file may grow to, which also bounds a replacement of many matches.
const MAX_BYTES: usize = super::FILE_BYTES as usize;

/// The new content, and what to tell the model.
pub(super) fn replace(content: &[u8], old: &str, new: &str, all: bool) -> Result<(Vec<u8>, String), String> {
    let (bom, body) = lines::split_bom(content);
    let [old, new] =
        [old, new].map(|text| if bom.is_empty() { text } else { text.trim_start_matches('\u{feff}') });
    // If `old` holds a carriage return and is in the file as it is, line endings are matched exactly.
    let literal = old.contains('\r') && body.contains_str(old);
    let [old, new] = [old, new].map(|text| if literal { text.into() } else { text.replace("\r\n", "\n") });
    let [old_lines, new_lines] = [&old, &new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let file: Vec<_> = body.lines_with_terminator().collect();
    let mut places = exact(body, &old, literal, all);
    let mut indents = Indents::default();
    let loose = places.is_empty();
    let missing = || format!("`old_string` is not in the file. {}", lines::nearest(&file, &old_lines));
    if loose {
        let [start] = lines::find(&file, &old_lines, <[u8]>::trim_ascii)[..] else {
            return Err(missing());
        };
        if old.trim().is_empty() {
            return Err(missing());
        }
        let found = &file[start..start + old_lines.len()];
        indents = Indents::learn(&old_lines, found).ok_or_else(missing)?;
        let from: usize = file[..start].iter().map(|line| line.len()).sum();
        let text = found.concat();
        let text =
            if old.ends_with('\n') { &text[..] } else { text.trim_end_with(|c| c == '\r' || c == '\n') };
        places.push(from..from + text.len());
    }
    let line_of = |place: &Range<usize>| body[..place.start].find_iter("\n").count() + 1;
    if places.len() > 1 && !all {
        let numbers = places.iter().map(|place| line_of(place).to_string()).collect::<Vec<_>>().join(", ");
        return Err(format!(
            "`old_string` occurs more than once (at lines {numbers}). Add surrounding lines to single one out, or set `replace_all`."
        ));
    }
    if places.len().saturating_mul(new.len()) > MAX_BYTES {
        return Err(format!("the file would be larger than {} MiB", MAX_BYTES >> 20));
    }
    let operations = capture_diff_slices_deadline(
        Algorithm::Myers,
        &old_lines,
        &new_lines,
        Some(Instant::now() + Duration::from_secs(1)),
    );
    let mut result = bom.to_vec();
    let mut done = 0;
    for place in &places {
        result.extend(&body[done..place.start]);
        let real: Vec<_> = body[place.clone()].lines_with_terminator().collect();
        for (tag, replaced, added) in operations.iter().map(similar::DiffOp::as_tag_tuple) {
            if let Some(kept) = real.get(replaced.clone()).filter(|_| tag == DiffTag::Equal) {
                result.extend(kept.concat());
                continue;
            }
            let start = place.start + real.iter().take(replaced.start).map(|line| line.len()).sum::<usize>();
            let ending = if literal || !new.contains('\n') { "\n" } else { lines::ending_at(body, start) };
            for line in &new_lines[added] {
                result.extend(indents.apply(line).ok_or_else(missing)?.replace('\n', ending).bytes());
            }
        }
        done = place.end;
    }
    result.extend(&body[done..]);
    super::conventions::expect_one_encoding(content, &result)?;
    let how = if loose { " (white space differed; the file's was kept)" } else { "" };
    let summary = match &places[..] {
        [place] => format!("at line {}{how}", line_of(place)),
        _ => format!("in {} places", places.len()),
    };
    Ok((result, summary))
}

/// The byte ranges where `old` occurs. Line endings are ignored unless `literal` is set. Without `all`, the
/// search stops after ten matches, and counts overlapping ones too.
fn exact(body: &[u8], old: &str, literal: bool, all: bool) -> Vec<Range<usize>> {
    let plain = if literal { body.to_vec() } else { body.replace("\r\n", "\n") };
    let dropped = body.find_iter("\r\n").filter(|_| !literal).enumerate().map(|(earlier, at)| at - earlier);
    let dropped: Vec<usize> = dropped.collect();
    let real = |position: usize| position + dropped.partition_point(|&at| at < position);
    let finder = bstr::Finder::new(old);
    let mut from = 0;
    let next = || {
        let at = from + finder.find(plain.get(from..)?)?;
        from = at + if all { old.len() } else { 1 };
        Some(real(at)..real(at + old.len()))
    };
    std::iter::from_fn(next).take(if all { usize::MAX } else { 10 }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_byte_outside_the_changed_line_moves() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut pick = |choices: &[&'static [u8]]| rng.choice(choices).unwrap().to_vec();
            let bom = pick(&[b"", b"\xef\xbb\xbf"]);
            let mut file: Vec<Vec<u8>> = (0..8)
                .map(|n| {
                    [pick(&[b"", b"\t", b"  "]), format!("line {n}").into(), pick(&[b"\n", b"\r\n", b" \n"])]
                        .concat()
                })
                .collect();
            file.push(pick(&[b"", b"\x99", b"end\r\n"]));
            let target = rng.usize(1..7);
            let old =
                file[target - 1..=target + 1].concat().replace("\r\n", "\n").to_str().unwrap().to_owned();
            let new = old.replace(&format!("line {target}"), "$1 &amp; <s>");
            let before = [bom, file.concat()].concat();
            let (after, _) = replace(&before, &old, &new, false).unwrap();
            assert_eq!(
                after.as_bstr(),
                before.replace(format!("line {target}"), "$1 &amp; <s>").as_bstr(),
                "seed {seed}"
            );
        }
    }
}
