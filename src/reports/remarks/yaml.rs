//! Remarks as YAML: one document for each, with its type as the tag.

use std::fmt::Write;
use std::sync::Arc;

use granit_parser::{Event, Parser};

use super::{Position, Record, TYPES};
use crate::terminal::printable;

pub(crate) fn write<'r>(records: impl IntoIterator<Item = &'r Record>) -> String {
    let mut text = String::new();
    for record in records {
        let (pass, name) = (scalar(&record.pass), scalar(&record.name));
        _ = writeln!(text, "--- !{}\nPass:            {pass}\nName:            {name}", record.kind.tag());
        if let Some(Position { file, line, column }) = &record.position {
            _ = writeln!(text, "DebugLoc:        {{ File: {}, Line: {line}, Column: {column} }}", scalar(file));
        }
        _ = writeln!(text, "Function:        {}", scalar(&record.function));
        for (nth, (key, value)) in record.arguments.iter().enumerate() {
            let heading = if nth == 0 { "Args:\n" } else { "" };
            _ = writeln!(text, "{heading}  - {:<16} {}", format!("{}:", scalar(key)), scalar(value));
        }
        text += "...\n";
    }
    text
}

/// LLVM's reader strips single quotes, and knows no other quoting. So control characters are spelled out.
fn scalar(text: &str) -> String {
    let is_word = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte));
    let is_keyword =
        ["true", "false", "null", "yes", "no", "on", "off", "y", "n"].contains(&&*text.to_ascii_lowercase());
    if is_word && !is_keyword { text.into() } else { format!("'{}'", printable(text).replace('\'', "''")) }
}

pub(super) fn read(text: &str, take: &mut dyn FnMut(Record)) -> Result<(), String> {
    let mut parser = Parser::new_from_str(text);
    let mut reader = Reader { events: &mut parser, line: 1 };
    reader.documents(take).map_err(|cause| format!("line {}: {cause}", reader.line))
}

type Events<'t> = dyn Iterator<Item = Result<(Event<'t>, granit_parser::Span), granit_parser::ScanError>> + 't;

struct Reader<'r, 't> {
    events: &'r mut Events<'t>,
    line: usize,
}

impl<'t> Reader<'_, 't> {
    fn next(&mut self) -> Result<Event<'t>, String> {
        match self.events.next().ok_or("the file ends early")? {
            Ok((event, span)) => {
                self.line = span.start.line();
                Ok(event)
            }
            Err(error) => {
                self.line = error.marker().line();
                Err(format!("not YAML: {}", error.info()))
            }
        }
    }

    fn documents(&mut self, take: &mut dyn FnMut(Record)) -> Result<(), String> {
        loop {
            match self.next()? {
                Event::StreamEnd { .. } => return Ok(()),
                Event::StreamStart { .. } | Event::DocumentStart { .. } | Event::DocumentEnd { .. } => {}
                Event::Scalar { value, tag: None, .. } if value.is_empty() || value == "~" => {}
                Event::MappingStart { tag: Some(tag), .. } => take(self.record(tag.suffix())?),
                _ => return Err("not a remark, which starts as `--- !Passed` does".into()),
            }
        }
    }

    fn record(&mut self, tag: &str) -> Result<Record, String> {
        let &(_, kind) =
            TYPES.iter().find(|(name, _)| *name == tag).ok_or_else(|| format!("`!{tag}` is no type of remark"))?;
        let mut record = Record { kind, ..Record::default() };
        while let Some(key) = self.key()? {
            match &*key {
                "Pass" => record.pass = self.text()?,
                "Name" => record.name = self.text()?,
                "Function" => record.function = self.text()?,
                "DebugLoc" => record.position = Some(self.position()?),
                "Hotness" => record.hotness = Some(self.number("hotness")?),
                "Args" => self.arguments(&mut record)?,
                _ => self.skip()?,
            }
        }
        Ok(record)
    }

    /// `None` at the end of a mapping.
    fn key(&mut self) -> Result<Option<Arc<str>>, String> {
        match self.next()? {
            Event::MappingEnd { .. } => Ok(None),
            Event::Scalar { value, .. } => Ok(Some(value.into())),
            _ => Err("a key is expected".into()),
        }
    }

    fn text(&mut self) -> Result<Arc<str>, String> {
        match self.next()? {
            // The parser makes up a scalar for a missing value.
            Event::Scalar { style: granit_parser::ScalarStyle::Plain { implicit: true, .. }, .. } => Ok("".into()),
            Event::Scalar { value, .. } => Ok(value.into()),
            _ => Err("a string is expected".into()),
        }
    }

    fn number<N: std::str::FromStr>(&mut self, what: &str) -> Result<N, String> {
        let text = self.text()?;
        text.parse().map_err(|_| format!("`{text}` is no {what}"))
    }

    fn position(&mut self) -> Result<Position, String> {
        let Event::MappingStart { .. } = self.next()? else {
            return Err("DebugLoc needs File, Line and Column".into());
        };
        let mut position = Position::default();
        while let Some(key) = self.key()? {
            match &*key {
                "File" => position.file = self.text()?,
                "Line" => position.line = self.number("line number")?,
                "Column" => position.column = self.number("column number")?,
                _ => self.skip()?,
            }
        }
        Ok(position)
    }

    fn arguments(&mut self, record: &mut Record) -> Result<(), String> {
        let Event::SequenceStart { .. } = self.next()? else { return Err("Args needs a list".into()) };
        loop {
            match self.next()? {
                Event::SequenceEnd { .. } => return Ok(()),
                Event::MappingStart { .. } => {}
                _ => return Err("an argument needs a key and a value".into()),
            }
            while let Some(key) = self.key()? {
                if &*key == "DebugLoc" { self.skip()? } else { record.arguments.push((key, self.text()?)) }
            }
        }
    }

    fn skip(&mut self) -> Result<(), String> {
        let mut depth = 0;
        loop {
            depth += match self.next()? {
                Event::MappingStart { .. } | Event::SequenceStart { .. } => 1,
                Event::MappingEnd { .. } | Event::SequenceEnd { .. } => -1,
                _ => 0,
            };
            if depth <= 0 {
                return Ok(());
            }
        }
    }
}
