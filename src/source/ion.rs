//! Turns a line of an export in Ion into the line that an export in DynamoDB JSON would have.

use base64::prelude::{BASE64_STANDARD, Engine};
use ion_rs::{Element, Struct, Value as Ion};

use crate::base::error::{Error, Result};
use crate::item::push_json_string;

pub const MARKER: &str = "$ion_1_0";
const UNFINISHED: &str = "it is cut short, or goes on in the next line";
const MOST_DEPTH: usize = 60;
/// DynamoDB's numbers have up to 130 places. Parsing time is quadratic in a number's length.
const MOST_DIGITS: usize = 1000;

pub fn to_json(line: &str) -> Result<String> {
    let text = without_marker(line);
    check_line(text).map_err(|fault| {
        Error::rejected(format!("this is not a line of an export in Ion: {fault}"))
    })?;
    // The crate's error is discarded because its message quotes the input.
    let line = Element::read_one(text).map_err(|_| Error::rejected("this is not valid Ion"))?;
    let fields = line
        .as_struct()
        .and_then(|fields| fields.get("Record").map_or(Some(fields), Element::as_struct));
    let mut json = String::new();
    let written = fields.and_then(|fields| {
        push_members(&mut json, fields, |json, item| {
            push_members(json, item.as_struct()?, push_typed)
        })
    });
    written
        .map(|()| json)
        .ok_or_else(|| Error::rejected("this Ion holds a value that DynamoDB does not export"))
}

/// Accepts only what DynamoDB writes: one shallow struct, with no comment, long string or expression that could hide a
/// bracket. This guards `ion_rs`, which recurses without a limit, and panics on some escapes and symbols.
fn check_line(text: &str) -> Result<(), &'static str> {
    let (mut bytes, mut depth, mut digits) = (text.bytes().enumerate(), 0, 0);
    while let Some((position, byte)) = bytes.next() {
        let rest = &text.as_bytes()[position..];
        digits = if byte.is_ascii_hexdigit() || byte == b'_' { digits + 1 } else { 0 };
        match byte {
            _ if depth == 0 && (position > 0 || byte != b'{') => {
                return Err("it must hold one struct");
            }
            _ if digits > MOST_DIGITS => return Err("a number is too long"),
            _ if rest.starts_with(b"'''") => return Err("it has a long string"),
            b'/' | b'(' => return Err("it has a comment or an expression"),
            b'$' if rest.get(1).is_some_and(u8::is_ascii_digit) => {
                return Err("it has a symbol's number in the place of a name");
            }
            b'"' | b'\'' => {
                while let Some((_, inside)) = bytes.next().filter(|(_, inside)| *inside != byte) {
                    if inside == b'\\'
                        && let Some((position, b'U')) = bytes.next()
                        && !is_character(text.get(position + 1..position + 9))
                    {
                        return Err("an escape names no character");
                    }
                }
            }
            b'{' if rest.starts_with(b"{{") => {
                bytes.next();
                let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || b"+/= ".contains(&byte);
                if bytes.find(|(_, inside)| !is_base64(*inside)).is_none_or(|(_, end)| end != b'}')
                {
                    return Err("a blob is not base64");
                }
                bytes.next();
            }
            b'{' | b'[' if depth == MOST_DEPTH => return Err("it is nested too deeply"),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    if depth == 0 { Ok(()) } else { Err(UNFINISHED) }
}

fn is_character(digits: Option<&str>) -> bool {
    digits.and_then(|digits| char::from_u32(u32::from_str_radix(digits, 16).ok()?)).is_some()
}

/// Whether `next` continues a value that `line` began.
pub fn is_continued(line: &str, next: &str) -> bool {
    check_line(without_marker(line)) == Err(UNFINISHED) && !without_marker(next).starts_with('{')
}

fn without_marker(line: &str) -> &str {
    line.trim().trim_start_matches('\u{feff}').trim_start_matches(MARKER).trim_start()
}

fn push_members(
    json: &mut String,
    fields: &Struct,
    push: fn(&mut String, &Element) -> Option<()>,
) -> Option<()> {
    push_list(json, ['{', '}'], fields.iter(), |json, (name, value)| {
        push_json_string(json, name.text()?);
        json.push(':');
        push(json, value)
    })
}

fn push_list<T>(
    json: &mut String,
    [open, close]: [char; 2],
    members: impl Iterator<Item = T>,
    push: impl Fn(&mut String, T) -> Option<()>,
) -> Option<()> {
    json.push(open);
    for (position, member) in members.enumerate() {
        json.push_str(if position > 0 { "," } else { "" });
        push(json, member)?;
    }
    json.push(close);
    Some(())
}

fn push_typed(json: &mut String, element: &Element) -> Option<()> {
    let set = match element.annotations().first() {
        Some(annotation) => Some(
            annotation.strip_prefix("$dynamodb_").filter(|tag| ["SS", "NS", "BS"].contains(tag))?,
        ),
        None => None,
    };
    let open = |json: &mut String, tag: &str| json.extend([r#"{""#, tag, r#"":"#]);
    match (element.value(), set) {
        (Ion::List(members), Some(set)) => {
            open(json, set);
            push_list(json, ['[', ']'], members.iter(), |json, member| {
                scalar(member)
                    .filter(|(tag, _)| set.starts_with(tag))
                    .map(|(_, text)| push_json_string(json, &text))
            })?;
        }
        (_, Some(_)) => return None,
        (Ion::Null(_), _) => json.push_str(r#"{"NULL":true"#),
        (Ion::Bool(flag), _) => json.push_str(&format!(r#"{{"BOOL":{flag}"#)),
        (Ion::List(members), _) => {
            open(json, "L");
            push_list(json, ['[', ']'], members.iter(), push_typed)?;
        }
        (Ion::Struct(fields), _) => {
            open(json, "M");
            push_members(json, fields, push_typed)?;
        }
        _ => {
            let (tag, text) = scalar(element)?;
            open(json, tag);
            push_json_string(json, &text);
        }
    }
    json.push('}');
    Some(())
}

fn scalar(element: &Element) -> Option<(&'static str, String)> {
    Some(match element.value() {
        Ion::String(text) => ("S", text.text().to_owned()),
        Ion::Blob(bytes) => ("B", BASE64_STANDARD.encode(bytes)),
        Ion::Int(whole) => ("N", whole.to_string()),
        Ion::Decimal(decimal) => {
            let (coefficient, exponent) = (decimal.coefficient(), decimal.exponent());
            let sign = if coefficient.is_negative() { "-" } else { "" };
            ("N", format!("{sign}{}E{exponent}", coefficient.magnitude()))
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_every_digit_and_sets_their_type() {
        let line = r#"$ion_1_0 {Item:{'a b':"(x/{[",n:-1234567890123456789012345678901234567.8d-100,z:0.,
            ns:$dynamodb_NS::[2.,1d1],bs:$dynamodb_BS::[{{AP//}}],l:[null,{},[]]}}"#;
        let expected = r#"{"Item":{"a b":{"S":"(x/{["},"n":{"N":"-12345678901234567890123456789012345678E-101"},"z":{"N":"0E0"},"#
            .to_owned()
            + r#""ns":{"NS":["2E0","1E1"]},"bs":{"BS":["AP//"]},"l":{"L":[{"NULL":true},{"M":{}},{"L":[]}]}}}"#;
        assert_eq!(to_json(line).unwrap(), expected);
    }

    #[test]
    fn what_could_exhaust_the_reader_is_refused() {
        let deep = "[".repeat(100_000);
        for line in [
            format!("{{Item:{{a:{deep}"),
            format!("{{Item:{{a:/* \" */{deep}/* \" */}}}}"),
            format!("{{Item:{{a:''' ' ''',b:{deep}'}}}}"),
            format!("{{Item:{{a:{}.}}}}", "9".repeat(100_000)),
            "{Item:{}} $ion_symbol_table::{imports:[{name:\"x\",max_id:2000000000}]}".to_owned(),
            "{Item:{a:1e0}}".to_owned(),
        ] {
            assert!(to_json(&line).is_err());
        }
    }
}
