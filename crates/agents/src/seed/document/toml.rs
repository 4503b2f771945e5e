//! Reads and edits TOML, through `toml_edit`.

use std::ops::Range;

use toml_edit::{DocumentMut, Item, Key, Table, Value};
use toml_parser::lexer::TokenKind;

use super::value::{ConfigValue, Edit, KeyStep, SyntaxError};

pub fn read(text: &str) -> Result<ConfigValue, SyntaxError> {
    let document: DocumentMut = text.parse().map_err(|error: toml_edit::TomlError| {
        let reason = error.message().lines().next().unwrap_or_default();
        SyntaxError::at(text.as_bytes(), error.span().map_or(0, |span| span.start), reason)
    })?;
    Ok(to_value(&Value::InlineTable(document.into_table().into_inline_table())))
}

fn to_value(value: &Value) -> ConfigValue {
    match value {
        Value::InlineTable(table) => {
            ConfigValue::Table(table.iter().map(|(key, value)| (key.into(), to_value(value))).collect())
        }
        Value::Array(array) => ConfigValue::Array(array.iter().map(to_value).collect()),
        Value::String(text) => ConfigValue::Text(text.value().replace("\r\n", "\n")),
        Value::Integer(number) => ConfigValue::Literal(number.value().to_string()),
        Value::Float(number) => ConfigValue::Literal(format!("{:?}", number.value())),
        Value::Boolean(flag) => ConfigValue::Literal(flag.value().to_string()),
        Value::Datetime(date) => ConfigValue::Literal(date.value().to_string()),
    }
}

pub fn comments(text: &str) -> Vec<Range<usize>> {
    let comments = toml_parser::Source::new(text).lex().filter(|token| token.kind() == TokenKind::Comment);
    comments.map(|token| token.span().start()..token.span().end()).collect()
}

pub fn edit(text: &str, edits: &[&Edit], source: &str) -> Option<String> {
    let mut document: DocumentMut = text.parse().ok()?;
    let mut source: DocumentMut = source.parse().ok()?;
    let mut loose_comments = String::new();
    for edit in edits {
        let root = document.as_item_mut();
        match edit {
            Edit::Copy(path) => {
                let (KeyStep::Key(key), parent) = path.split_last()? else { return None };
                let (key, item) = find(source.as_item_mut(), parent)?.as_table_like()?.get_key_value(key)?;
                copy(find(root, parent)?, key, item.clone())?;
            }
            Edit::Append(path) => {
                let element = find(source.as_item_mut(), path)?.clone();
                append(find(root, path.split_last()?.1)?, element)?;
            }
            Edit::Remove(path) => {
                let (last, parent) = path.split_last()?;
                loose_comments.insert_str(0, &remove(find(root, parent)?, last)?);
            }
            Edit::SetText(path, text) => replace(find(root, path)?.as_value_mut()?, text.into()),
            Edit::SetTrue(_) => return None,
            Edit::Rename(path, name) => {
                let (KeyStep::Key(key), parent) = path.split_last()? else { return None };
                let table = find(root, parent)?.as_table_like_mut()?;
                let renamed = Key::new(name).with_leaf_decor(table.key(key)?.leaf_decor().clone());
                let item = table.remove(key)?;
                table.entry_format(&renamed).or_insert(item);
            }
        }
    }
    Some(document.to_string() + &loose_comments)
}

fn find<'a>(root: &'a mut Item, path: &[KeyStep]) -> Option<&'a mut Item> {
    path.iter().try_fold(root, |item, step| match step {
        KeyStep::Key(key) => item.as_table_like_mut()?.get_mut(key),
        KeyStep::Index(index) => item.get_mut(*index),
    })
}

/// Replaces a value, and keeps the spacing and the comment around it.
fn replace(old: &mut Value, mut new: Value) {
    *new.decor_mut() = old.decor().clone();
    *old = new;
}

/// Clears the positions of tables copied from another document, which would be printed in the wrong place.
fn clear_positions(item: &mut Item) {
    let tables: Vec<&mut Table> = match item {
        Item::Table(table) => vec![table],
        Item::ArrayOfTables(tables) => tables.iter_mut().collect(),
        _ => Vec::new(),
    };
    for table in tables {
        table.set_position(None);
        table.iter_mut().for_each(|(_, item)| clear_positions(item));
    }
}

fn copy(parent: &mut Item, key: &Key, mut item: Item) -> Option<()> {
    clear_positions(&mut item);
    if let Some(old) = parent.as_table_like_mut()?.get_mut(key).and_then(Item::as_value_mut) {
        replace(old, item.into_value().ok()?);
    } else if let Some(table) = parent.as_table_mut() {
        table.insert_formatted(key, item);
    } else {
        // An inline table has no room for comments.
        let mut value = item.into_value().ok()?;
        value.decor_mut().clear();
        parent.as_inline_table_mut()?.insert(key.get(), value);
    }
    Some(())
}

fn append(list: &mut Item, mut element: Item) -> Option<()> {
    clear_positions(&mut element);
    let is_table = element.is_table_like();
    if let Some(tables) = list.as_array_of_tables_mut().filter(|_| is_table) {
        tables.push(element.into_table().ok()?);
        return Some(());
    }
    let mut value = element.into_value().ok()?;
    value.decor_mut().clear();
    list.make_value();
    list.as_array_mut()?.push(value);
    Some(())
}

/// Removes a key or an element. A key's comments move to the next key, or are returned if there is no next key.
fn remove(parent: &mut Item, step: &KeyStep) -> Option<String> {
    let key = match step {
        KeyStep::Key(key) => key,
        KeyStep::Index(index) => {
            match parent {
                Item::ArrayOfTables(tables) => drop(tables.remove(*index)),
                _ => drop(parent.as_array_mut()?.remove(*index)),
            }
            return Some(String::new());
        }
    };
    let table = parent.as_table_like_mut()?;
    let prefix = |key: &Key| key.leaf_decor().prefix().and_then(|prefix| prefix.as_str()).unwrap_or("").to_owned();
    let comments = prefix(table.key(key)?);
    let later = table.iter().skip_while(|(name, _)| name != key).skip(1);
    let next = later.filter(|(_, item)| item.is_value()).map(|(name, _)| name.to_owned()).next();
    table.remove(key);
    if !comments.contains('#') {
        return Some(String::new());
    }
    let Some(next) = next else { return Some(comments) };
    let joined = comments + &prefix(table.key(&next)?);
    table.key_mut(&next)?.leaf_decor_mut().set_prefix(joined);
    Some(String::new())
}
