use serde_json::{Value, json};

use super::*;

fn refusal(text: &str) -> String {
    parse::<Value>(text).unwrap_err().to_string()
}

#[test]
fn a_value_that_yaml_would_take_for_a_tag_or_an_anchor_needs_quotes() {
    for value in [
        "!spot",
        "! spot",
        "!null",
        "!str",
        "!spot,tier=edge",
        "!example.com/spot",
        "&spot",
        "*spot",
    ] {
        for text in [
            format!("a: b\nnodes: {value}\nc: d"),
            format!("{{a: b,\nnodes: {value} }}"),
        ] {
            let error = refusal(&text);
            assert!(
                error.starts_with("line 2") && error.contains("in quotes"),
                "{text}: {error}"
            );
            assert!(!error.contains("spot"), "{error}");
        }
    }
    let quoted: Value = parse("{a: '!spot', b: !!str 1.10, c: &c x, d: *c, e: x!y}").unwrap();
    assert_eq!(
        quoted,
        json!({"a": "!spot", "b": "1.10", "c": "x", "d": "x", "e": "x!y"})
    );
}

#[test]
fn empty_documents_are_skipped_and_a_second_one_is_refused() {
    for text in [
        "a: é\n---",
        "a: é\n---\n",
        "---\n---\n# note\n---\na: é\n---\n# note\n",
        "%YAML 1.2\n---\na: é\n...\n",
        "  a: é\r---\r",
        "{\"a\": \"é\"}\r\n---\r\n",
    ] {
        assert_eq!(
            parse::<Value>(text).expect(text),
            json!({"a": "é"}),
            "{text}"
        );
    }
    for text in ["", "---\n", "# note\n---\n---"] {
        assert_eq!(refusal(text), "it is empty");
    }
    assert!(refusal("a: b\n---\na: c").starts_with("line 2: expected one document"));
    assert!(refusal("---\n---\na: b\na: c").starts_with("line 4"));
    assert!(refusal("{\"a\": 1}\n\"b\": 2}").starts_with("line 2"));
}

#[test]
fn comments_of_json_go_and_slashes_in_values_stay() {
    let expected = json!({"a": "https://example.com/*", "b": true});
    for text in [
        "// it's é\n{\"a\": \"https://example.com/*\", // b\n/* c\n*/ \"b\": True,}",
        "{a: https://example.com/*, b: true}",
        "a: https://example.com/*\nb: true # */",
    ] {
        assert_eq!(parse::<Value>(text).expect(text), expected);
    }
    assert_eq!(parse::<Value>("{a: b//c\n}").unwrap(), json!({"a": "b//c"}));
}

#[test]
fn a_repeated_key_is_refused_in_json_of_any_size() {
    let text = format!("{{\"a\": \"{}\", \"a\": 1}}", "x".repeat(2 << 20));
    assert!(refusal(&text).contains("key a appears twice"));
}

#[test]
fn a_byte_order_mark_says_the_encoding_and_nothing_is_guessed() {
    let marked = "\u{feff}a: é\n";
    for bytes in [
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
    ] {
        assert_eq!(decode(bytes).unwrap(), "a: é\n");
    }
    let refusal = |bytes: &[u8]| decode(bytes.into()).unwrap_err().to_string();
    assert!(refusal(b"a\n\xe9").starts_with("line 2 is not UTF-8"));
    assert!(refusal(b"a\0:\0").ends_with("save the file as UTF-8"));
}

#[test]
fn a_capital_m_is_not_taken_for_months() {
    assert_eq!(duration("1m 30s"), Ok(Duration::from_secs(90)));
    for text in ["5M", "1h5M", "5 M"] {
        assert!(duration(text).unwrap_err().contains("write m for minutes"));
    }
}
