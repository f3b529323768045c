//! A script's files: finding an import, stripping its types, and mapping lines back to the source.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use oxc_allocator::Allocator;
use oxc_codegen::{Codegen, CodegenOptions};
use oxc_diagnostics::Diagnostics;
use oxc_parser::Parser;
use oxc_semantic::SemanticBuilder;
use oxc_span::SourceType;
use oxc_transformer::{TransformOptions, Transformer};
use parking_lot::Mutex;
use rquickjs::loader::{ImportAttributes, Loader, Resolver};
use rquickjs::{Ctx, Exception, Module};

use crate::error::{Error, Result};
use crate::flow::read_source;

pub(super) const PRELUDE: &str = "bogie";
const MAX_FILES: usize = 256;
/// The compiler's stack. The parser recurses once for each level of nesting, and a file may be nothing but
/// nesting. Few of these pages are ever touched.
const STACK_BYTES: usize = 1 << 30;

struct Compiled {
    code: String,
    /// The source map: a line and column of `code`, and the line of the source that they came from. All count
    /// from 0, and the list is in order.
    lines: Vec<((u32, u32), u32)>,
}

/// The files of one script. Each is read once, so an edit during a run changes nothing until it is resumed.
#[derive(Clone, Default)]
pub(super) struct Modules(Arc<Mutex<HashMap<String, Arc<Compiled>>>>);

impl Modules {
    fn get(&self, name: &str) -> Option<Arc<Compiled>> {
        self.0.lock().get(name).cloned()
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.0.lock().keys().map(Into::into).collect()
    }

    pub fn add(&self, name: &str, text: &str) -> Result<()> {
        let compiled = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, || compile(name, text));
            thread
                .map_err(Error::from_source)?
                .join()
                .unwrap_or_else(|_| Err(Error::invalid(format!("{name}: it cannot be compiled"))))
        })?;
        let mut files = self.0.lock();
        files.insert(name.into(), compiled.into());
        if files.len() > MAX_FILES {
            Err(Error::invalid(format!("a flow may import at most {MAX_FILES} files")))
        } else {
            Ok(())
        }
    }

    /// `FILE:LINE` of the innermost frame of `stack` that lies in the script's own files.
    pub fn locate(&self, stack: &str) -> Option<String> {
        let files = self.0.lock();
        stack.lines().find_map(|frame| {
            let (rest, column) = frame.trim_end_matches(')').rsplit_once(':')?;
            let (rest, line) = rest.rsplit_once(':')?;
            let (name, compiled) =
                files.iter().filter(|(name, _)| rest.ends_with(*name)).max_by_key(|(name, _)| name.len())?;
            let place =
                (line.parse::<u32>().ok()?.checked_sub(1)?, column.parse::<u32>().ok()?.saturating_sub(1));
            let on_line = || compiled.lines.iter().filter(|(from, _)| from.0 == place.0);
            let (_, line) = on_line().rfind(|(from, _)| *from <= place).or(on_line().next())?;
            Some(format!("{name}:{}", line + 1))
        })
    }
}

fn compile(name: &str, text: &str) -> Result<Compiled> {
    let check_diagnostics = |diagnostics: &Diagnostics| {
        let problem = |error: &oxc_diagnostics::OxcDiagnostic| {
            let offset = error.labels.iter().map(|label| label.offset() as usize).max().unwrap_or(0);
            let line = text.as_bytes().iter().take(offset).filter(|&&byte| byte == b'\n').count() + 1;
            format!("{name}:{line}: {}", bogie_rail::clip(&error.message, 300))
        };
        let problems: Vec<_> = diagnostics.errors().take(10).map(problem).collect();
        if problems.is_empty() { Ok(()) } else { Err(Error::invalid(problems.join("\n"))) }
    };
    let allocator = Allocator::default();
    let path = Path::new(name);
    let kind = if name.to_lowercase().ends_with("ts") { SourceType::ts() } else { SourceType::mjs() };
    let mut parsed = Parser::new(&allocator, text, kind.with_module(true)).parse();
    check_diagnostics(&parsed.diagnostics)?;
    let analysed =
        SemanticBuilder::new().with_check_syntax_error(true).with_enum_eval(true).build(&parsed.program);
    check_diagnostics(&analysed.diagnostics)?;
    let scoping = analysed.semantic.into_scoping();
    let options = TransformOptions::default();
    check_diagnostics(
        &Transformer::new(&allocator, path, &options)
            .build_with_scoping(scoping, &mut parsed.program)
            .diagnostics,
    )?;
    // Indentation would grow with the square of the nesting.
    let options =
        CodegenOptions { source_map_path: Some(path.into()), indent_width: 0, ..CodegenOptions::default() };
    let output = Codegen::new().with_options(options).build(&parsed.program);
    let tokens = output.map.iter().flat_map(|map| map.get_tokens());
    let lines =
        tokens.map(|token| ((token.get_dst_line(), token.get_dst_col()), token.get_src_line())).collect();
    Ok(Compiled { code: output.code, lines })
}

impl Resolver for Modules {
    fn resolve<'js>(
        &mut self,
        context: &Ctx<'js>,
        base: &str,
        name: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> rquickjs::Result<String> {
        if name == PRELUDE || self.get(name).is_some() {
            return Ok(name.into());
        }
        let refuse =
            |cause| Exception::throw_message(context, &format!("{base}: cannot import `{name}`: {cause}"));
        if !name.starts_with("./") && !name.starts_with("../") {
            return Err(refuse(
                "a flow may import only \"bogie\" and its own files, by paths that begin with ./ or ../",
            ));
        }
        // TypeScript lets an import name the file that it would compile to.
        let stem = name.strip_suffix(".js").unwrap_or(name);
        let candidates = [
            name.into(),
            format!("{stem}.ts"),
            format!("{stem}.js"),
            format!("{name}/index.ts"),
            format!("{name}/index.js"),
        ];
        let is_script = |path: &PathBuf| {
            path.is_file()
                && path.extension().is_some_and(|ending| {
                    ["ts", "mts", "js", "mjs"].iter().any(|known| ending.eq_ignore_ascii_case(known))
                })
        };
        let found = candidates
            .iter()
            .filter_map(|file| Path::new(base).with_file_name(file).canonicalize().ok())
            .find(is_script);
        Ok(found.ok_or_else(|| refuse("there is no such .ts or .js file"))?.display().to_string())
    }
}

impl Loader for Modules {
    fn load<'js>(
        &mut self,
        context: &Ctx<'js>,
        name: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> rquickjs::Result<Module<'js>> {
        if name == PRELUDE {
            return Module::declare(context.clone(), name, include_str!("prelude.js"));
        }
        if self.get(name).is_none() {
            let added = read_source(name.as_ref()).and_then(|text| self.add(name, &text));
            added.map_err(|error| Exception::throw_message(context, &error.to_string()))?;
        }
        Module::declare(
            context.clone(),
            name,
            self.get(name).map(|compiled| compiled.code.clone()).unwrap_or_default(),
        )
    }
}
