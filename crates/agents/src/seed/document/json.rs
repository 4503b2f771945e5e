//! Reads and edits JSON with comments and trailing commas, through `jsonc_parser`.

use std::ops::Range;

use boxhome_diagnose::contract::key_rule::JsonExtension;
use jsonc_parser::common::Ranged;
use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode};
use jsonc_parser::{CollectOptions, CommentCollectionStrategy, ParseOptions, ParseResult, ast};

use super::value::{ConfigValue, Edit, KeyStep, SyntaxError};

/// The widest syntax that an agent accepts: plain JSON, plus comments and trailing commas.
const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

fn parse(text: &str) -> Result<ParseResult<'_>, SyntaxError> {
    parse_with(text, &SYNTAX)
}

/// Fails if the text uses any of the `refused` syntax.
pub fn check_without(text: &str, refused: &[JsonExtension]) -> Result<(), SyntaxError> {
    let allow_comments = !refused.contains(&JsonExtension::Comments);
    let allow_trailing_commas = !refused.contains(&JsonExtension::TrailingCommas);
    parse_with(text, &ParseOptions { allow_comments, allow_trailing_commas, ..SYNTAX }).map(drop)
}

fn parse_with<'a>(text: &'a str, syntax: &ParseOptions) -> Result<ParseResult<'a>, SyntaxError> {
    let collected = CollectOptions { comments: CommentCollectionStrategy::Separate, tokens: false };
    jsonc_parser::parse_to_ast(text, &collected, syntax)
        .map_err(|error| SyntaxError { line: error.line_display(), reason: error.kind().to_string().to_lowercase() })
}

pub fn read(text: &str) -> Result<ConfigValue, SyntaxError> {
    match parse(text)?.value {
        None => Ok(ConfigValue::Table(Default::default())),
        Some(object @ ast::Value::Object(_)) => Ok(to_value(&object)),
        Some(other) => Err(SyntaxError::at(text.as_bytes(), other.start(), "expected an object")),
    }
}

/// Converts a syntax tree to a value. Of two properties with the same name, the later one wins.
fn to_value(value: &ast::Value<'_>) -> ConfigValue {
    match value {
        ast::Value::Object(object) => {
            let entries = object.properties.iter().map(|entry| (entry.name.as_str().into(), to_value(&entry.value)));
            ConfigValue::Table(entries.collect())
        }
        ast::Value::Array(array) => ConfigValue::Array(array.elements.iter().map(to_value).collect()),
        ast::Value::StringLit(text) => ConfigValue::Text(text.value.to_string()),
        ast::Value::NumberLit(number) => ConfigValue::Literal(number.value.into()),
        ast::Value::BooleanLit(flag) => ConfigValue::Literal(flag.value.to_string()),
        ast::Value::NullKeyword(_) => ConfigValue::Literal("null".into()),
    }
}

/// Returns the ranges of comments, and of properties that a later one of the same name overrides.
pub fn hidden_ranges(text: &str) -> Vec<Range<usize>> {
    let Ok(parsed) = parse(text) else { return Vec::new() };
    let comments = parsed.comments.iter().flat_map(|comments| comments.values()).flat_map(|group| group.iter());
    let mut ranges: Vec<_> = comments.map(|comment| comment.start()..comment.end()).collect();
    let mut pending: Vec<_> = parsed.value.iter().collect();
    while let Some(value) = pending.pop() {
        pending.extend(value.as_array().into_iter().flat_map(|array| &array.elements));
        let mut names = std::collections::HashSet::new();
        for property in value.as_object().into_iter().flat_map(|object| object.properties.iter().rev()) {
            if names.insert(property.name.as_str()) {
                pending.push(&property.value);
            } else {
                ranges.push(property.start()..property.end());
            }
        }
    }
    ranges
}

pub fn edit(text: &str, edits: &[&Edit], source: &str) -> Option<String> {
    let document = CstRootNode::parse(text, &SYNTAX).ok()?;
    let source = CstRootNode::parse(source, &SYNTAX).ok()?;
    document.object_value_or_set();
    let empty = || CstInputValue::String(String::new());
    for edit in edits {
        match edit {
            Edit::Copy(path) => {
                let (KeyStep::Key(key), parent) = path.split_last()? else { return None };
                let original = properties(&find(&source, parent)?.as_object()?, key).pop()?;
                let object = find(&document, parent)?.as_object()?;
                let property = match properties(&object, key).pop() {
                    Some(property) => {
                        property.set_value(empty());
                        property
                    }
                    None => {
                        let property = object.append(key, empty());
                        copy_comments(&original, &property)?;
                        property
                    }
                };
                set_raw(&property.value()?, &original.value()?)?;
            }
            Edit::Append(path) => {
                let element = find(&document, path.split_last()?.1)?.as_array()?.append(empty());
                set_raw(&element, &find(&source, path)?)?;
            }
            Edit::Remove(path) => match path.split_last()? {
                (KeyStep::Key(key), parent) => {
                    properties(&find(&document, parent)?.as_object()?, key).into_iter().for_each(CstObjectProp::remove)
                }
                (KeyStep::Index(_), _) => find(&document, path)?.remove(),
            },
            Edit::SetTrue(path) => {
                let (KeyStep::Key(key), parent) = path.split_last()? else { return None };
                let object = find(&document, parent)?.as_object()?;
                properties(&object, key).into_iter().for_each(CstObjectProp::remove);
                object.append(key, CstInputValue::Bool(true));
            }
            Edit::Rename(path, name) => {
                let (KeyStep::Key(key), parent) = path.split_last()? else { return None };
                for property in properties(&find(&document, parent)?.as_object()?, key) {
                    property.name()?.as_string_lit()?.set_raw_value(serde_json::to_string(name).ok()?);
                }
            }
            Edit::SetText(path, text) => {
                find(&document, path)?.as_string_lit()?.set_raw_value(serde_json::to_string(text).ok()?)
            }
        }
    }
    Some(document.to_string())
}

fn properties(object: &CstObject, key: &str) -> Vec<CstObjectProp> {
    object.properties().into_iter().filter(|property| property.decoded_name().as_deref() == Some(key)).collect()
}

fn find(root: &CstRootNode, path: &[KeyStep]) -> Option<CstNode> {
    path.iter().try_fold(root.value()?, |node, step| match step {
        KeyStep::Key(key) => properties(&node.as_object()?, key).pop()?.value(),
        KeyStep::Index(index) => node.as_array()?.elements().into_iter().nth(*index),
    })
}

/// Replaces an empty string with the text of `original`. The library can only insert values without comments.
fn set_raw(placeholder: &CstNode, original: &CstNode) -> Option<()> {
    placeholder.as_string_lit()?.set_raw_value(original.to_string());
    Some(())
}

/// Gives a new property the comments on the lines above `original`.
fn copy_comments(original: &CstObjectProp, property: &CstObjectProp) -> Option<()> {
    let mut before: Vec<_> = original.previous_siblings().take_while(CstNode::is_trivia).collect();
    before.reverse();
    let comments = before.iter().skip_while(|node| !node.is_newline()).filter(|node| node.is_comment());
    let indent = property.indent_text().unwrap_or_default();
    let comments: String = comments.map(|comment| format!("{comment}\n{indent}")).collect();
    let name = property.name()?.as_string_lit()?;
    name.set_raw_value(comments + &name.raw_value());
    Some(())
}
