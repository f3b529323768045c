//! Tells which errors a Python server reports only because a framework builds its classes at run time. Without stubs,
//! a server knows neither the attributes that Django adds to a model, nor that a field reads as its value.

use std::path::Path;

use lazy_regex::regex_is_match;
use lsp_types::{Diagnostic, NumberOrString};

/// Packages whose classes gain attributes that their code does not show.
const DYNAMIC_ATTRIBUTES: [&str; 7] =
    ["django", "rest_framework", "sqlalchemy", "flask_sqlalchemy", "peewee", "mongoengine", "celery"];
/// Packages whose classes gain a constructor that their code does not show.
const DYNAMIC_CONSTRUCTORS: [&str; 2] = ["attr", "flask_sqlalchemy"];

/// Removes such errors from those of the file at `path`, which holds `text`.
pub(super) fn remove_false_errors(path: &Path, text: &str, diagnostics: &mut Vec<Diagnostic>) {
    if diagnostics.is_empty() || path.extension().is_none_or(|extension| extension != "py") {
        return;
    }
    let imported = Vec::from_iter(text.lines().filter_map(imported_package));
    let has_dynamic_attributes = imported.iter().any(|package| DYNAMIC_ATTRIBUTES.contains(package));
    let has_dynamic_constructors = imported.iter().any(|package| DYNAMIC_CONSTRUCTORS.contains(package));
    diagnostics.retain(|Diagnostic { code, message, .. }| {
        let code = if let Some(NumberOrString::String(code)) = code { code.as_str() } else { "" };
        let is_about_attribute = code.ends_with("-attribute") || code == "reportAttributeAccessIssue";
        let is_about_argument = code == "unknown-argument" || message.starts_with("No parameter named");
        // A module and a built-in type have only the attributes that the server knows.
        let is_on_known_type = regex_is_match!(
            r#"(?-u)[Mm]odule|unknown import symbol|(?:type|class|on) [`"](?:None|str|bytes|int|float|bool|list|dict|set|tuple|Literal)\b"#,
            message
        );
        let is_added_by_django = regex_is_match!(r#"(?-u)attribute [`"](?:objects|DoesNotExist|_meta|\w+_set)[`"]"#, message);
        let names_field_type = regex_is_match!(
            r#"(?-u)(?:[Tt]ypes?|class|found|on) [`"](?:\w+Field|ForeignKey|Column\[|type\[(?:NOT_PROVIDED|_FSAModel))"#,
            message
        );
        let is_false = names_field_type
            || (is_about_attribute && !is_on_known_type && (has_dynamic_attributes || is_added_by_django))
            || (has_dynamic_attributes && message.contains("(...) -> object"))
            || (has_dynamic_constructors && (is_about_argument || message.starts_with("Dataclass field without")));
        !is_false
    });
}

fn imported_package(line: &str) -> Option<&str> {
    let line = line.trim_start();
    line.strip_prefix("from ").or(line.strip_prefix("import "))?.split(['.', ' ', ',']).next()
}
