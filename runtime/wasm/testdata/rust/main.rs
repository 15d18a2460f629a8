//! A WASI module with no dependencies. It finds a request's members by their names, which is enough for its callers.

use std::io::{self, BufRead, Write};

const TOOLS: [&str; 6] = ["echo", "count", "read", "fill", "spin", "trap"];

/// Returns the JSON of the last member with this name, if that is a number or a string with no escapes.
fn member<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = line.rsplit_once(&format!("\"{name}\":"))?;
    let end = match rest.strip_prefix('"') {
        Some(text) => text.find('"')? + 2,
        None => rest.find([',', '}'])?,
    };
    Some(&rest[..end])
}

fn call(line: &str, count: &mut u32) -> String {
    let message = member(line, "message").unwrap_or("").trim_matches('"');
    match TOOLS.into_iter().find(|tool| line.contains(&format!("\"name\":\"{tool}\""))) {
        Some("count") => {
            *count += 1;
            count.to_string()
        }
        Some("read") => std::fs::read_to_string(message).unwrap_or_else(|err| format!("failed: {err}")),
        Some("fill") => {
            let bytes = vec![1u8; message.parse::<usize>().unwrap() << 20];
            // The volatile read keeps the compiler from leaving the allocation out.
            (bytes.len() * unsafe { bytes.as_ptr().read_volatile() } as usize).to_string()
        }
        Some("spin") => loop {},
        Some("trap") => panic!("it was asked to"),
        _ => format!("Echo: {message}"),
    }
}

fn main() -> io::Result<()> {
    let mut count = 0;
    for line in io::stdin().lock().lines() {
        let line = line?;
        let id = match member(&line, "id") {
            Some(id) => id,
            None => continue,
        };
        let outcome = match member(&line, "method").unwrap_or("").trim_matches('"') {
            "initialize" => {
                let version = member(&line, "protocolVersion").unwrap_or("\"2025-06-18\"");
                format!(r#""result":{{"protocolVersion":{version},"capabilities":{{"tools":{{}}}},"serverInfo":{{"name":"rust-module","version":"1"}}}}"#)
            }
            "ping" => r#""result":{}"#.to_string(),
            "tools/list" => {
                let tools = TOOLS.map(|name| format!(r#"{{"name":"{name}","inputSchema":{{"type":"object"}}}}"#));
                format!(r#""result":{{"tools":[{}]}}"#, tools.join(","))
            }
            "tools/call" => format!(r#""result":{{"content":[{{"type":"text","text":{:?}}}]}}"#, call(&line, &mut count)),
            _ => r#""error":{"code":-32601,"message":"Method not found"}"#.to_string(),
        };
        io::stdout().write_all(format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},{outcome}}}\n").as_bytes())?;
    }
    Ok(())
}
