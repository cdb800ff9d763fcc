//! PMI-1, which MPICH speaks to its launcher: lines of `key=value` words.

use std::fmt;

pub const MAX_KEY: usize = 64;
pub const MAX_VALUE: usize = 1024;
/// Room for the longest `put`, several times over.
pub const MAX_LINE: usize = 8192;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    Init {
        version: u32,
    },
    GetMaxes,
    GetAppNumber,
    GetUniverseSize,
    GetStoreName,
    Get {
        key: String,
    },
    Put {
        key: String,
        value: String,
    },
    Barrier,
    Finalize,
    Abort {
        code: i32,
    },
    /// A known request that Fairing does not serve, and the name of its reply.
    Unsupported {
        reply: &'static str,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("a line longer than {MAX_LINE} bytes")]
    TooLong,
    #[error("a line that is not text")]
    NotText,
    #[error("a request without a valid {0}")]
    Field(&'static str),
    #[error("the unknown request {0:?}")]
    Unknown(String),
}

/// Cuts one rank's bytes into requests.
#[derive(Debug, Default)]
pub struct Parser {
    buffer: Vec<u8>,
    /// Inside a request of several lines, with the number of its parts that are still to come.
    spawning: Option<i64>,
}

impl Parser {
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    pub fn next_request(&mut self) -> Result<Option<Request>, ParseError> {
        while let Some(end) = self.buffer.iter().take(MAX_LINE).position(|&byte| byte == b'\n') {
            let line: Vec<u8> = self.buffer.drain(..=end).collect();
            if let Some(request) = self.line(&line)? {
                return Ok(Some(request));
            }
        }
        if self.buffer.len() < MAX_LINE { Ok(None) } else { Err(ParseError::TooLong) }
    }

    fn line(&mut self, line: &[u8]) -> Result<Option<Request>, ParseError> {
        let line = str::from_utf8(line).map_err(|_| ParseError::NotText)?.trim();
        let number = |name| line.strip_prefix(name).and_then(|digits: &str| digits.parse::<i32>().ok());
        match (&mut self.spawning, line) {
            (None, "") => {}
            (None, "mcmd=spawn") => self.spawning = Some(0),
            (None, _) => return parse(line).map(Some),
            // A spawn of several programs has a part for each, and one reply after the last.
            (Some(_), "endcmd") => {
                let last = self.spawning.take().is_some_and(|left| left <= 0);
                return Ok(last.then_some(Request::Unsupported { reply: "spawn_result" }));
            }
            (Some(left), _) => {
                let [total, so_far] =
                    ["totspawns=", "spawnssofar="].map(|name| number(name).map_or(0, i64::from));
                *left = left.saturating_add(total - so_far);
            }
        }
        Ok(None)
    }
}

fn parse(line: &str) -> Result<Request, ParseError> {
    let field = |name: &'static str| {
        let mut words = line.split_ascii_whitespace();
        words.find_map(|word| word.strip_prefix(name)?.strip_prefix('=')).ok_or(ParseError::Field(name))
    };
    let text = |name, limit| match field(name)? {
        text if text.len() <= limit => Ok(text.to_owned()),
        _ => Err(ParseError::Field(name)),
    };
    Ok(match field("cmd")? {
        "init" => Request::Init {
            version: field("pmi_version")?.parse().map_err(|_| ParseError::Field("pmi_version"))?,
        },
        "get_maxes" => Request::GetMaxes,
        "get_appnum" => Request::GetAppNumber,
        "get_universe_size" => Request::GetUniverseSize,
        "get_my_kvsname" => Request::GetStoreName,
        "get" => Request::Get { key: text("key", MAX_KEY)? },
        "put" => Request::Put { key: text("key", MAX_KEY)?, value: text("value", MAX_VALUE)? },
        "barrier_in" => Request::Barrier,
        "finalize" => Request::Finalize,
        "abort" => {
            Request::Abort { code: field("exitcode").ok().and_then(|code| code.parse().ok()).unwrap_or(1) }
        }
        "publish_name" => Request::Unsupported { reply: "publish_result" },
        "unpublish_name" => Request::Unsupported { reply: "unpublish_result" },
        "lookup_name" => Request::Unsupported { reply: "lookup_result" },
        other => return Err(ParseError::Unknown(other.chars().take(40).collect())),
    })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Response {
    Init { accepted: bool },
    Maxes,
    AppNumber,
    UniverseSize(u32),
    StoreName(String),
    Value(Option<String>),
    Put { stored: bool },
    Barrier,
    Finalize,
    Unsupported { reply: &'static str },
}

/// The line on the wire, with its newline.
impl fmt::Display for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Init { accepted } => {
                writeln!(
                    f,
                    "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc={}",
                    i32::from(*accepted) - 1
                )
            }
            Self::Maxes => {
                writeln!(f, "cmd=maxes kvsname_max=256 keylen_max={MAX_KEY} vallen_max={MAX_VALUE} rc=0")
            }
            Self::AppNumber => writeln!(f, "cmd=appnum appnum=0 rc=0"),
            Self::UniverseSize(size) => writeln!(f, "cmd=universe_size size={size} rc=0"),
            Self::StoreName(name) => writeln!(f, "cmd=my_kvsname kvsname={name} rc=0"),
            Self::Value(Some(value)) => writeln!(f, "cmd=get_result rc=0 value={value}"),
            Self::Value(None) => writeln!(f, "cmd=get_result rc=-1 msg=key_not_found"),
            Self::Put { stored: true } => writeln!(f, "cmd=put_result rc=0"),
            Self::Put { stored: false } => writeln!(f, "cmd=put_result rc=-1 msg=store_is_full"),
            Self::Barrier => writeln!(f, "cmd=barrier_out rc=0"),
            Self::Finalize => writeln!(f, "cmd=finalize_ack rc=0"),
            Self::Unsupported { reply } => {
                writeln!(f, "cmd={reply} rc=-1 info=not_supported msg=not_supported")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse_in_pieces(bytes: &[u8], piece: usize) -> Result<Vec<Request>, ParseError> {
        let (mut parser, mut requests) = (Parser::default(), Vec::new());
        for piece in bytes.chunks(piece) {
            parser.push(piece);
            while let Some(request) = parser.next_request()? {
                requests.push(request);
            }
        }
        Ok(requests)
    }

    #[test]
    fn reads_what_mpich_sends() {
        let lines = b"cmd=init pmi_version=1 pmi_subversion=1\ncmd=put kvsname=k key=a value=b=c\ncmd=abort exitcode=-3\n";
        let put = Request::Put { key: "a".into(), value: "b=c".into() };
        assert_eq!(
            parse_in_pieces(lines, 7).unwrap(),
            [Request::Init { version: 1 }, put, Request::Abort { code: -3 }]
        );
    }

    #[test]
    fn a_spawn_of_two_programs_gets_one_refusal() {
        let part = |n| format!("mcmd=spawn\nnprocs=1\ntotspawns=2\nspawnssofar={n}\nendcmd\n");
        assert_eq!(parse_in_pieces(part(1).as_bytes(), 5).unwrap(), []);
        let requests = parse_in_pieces((part(1) + &part(2)).as_bytes(), 5).unwrap();
        assert_eq!(requests, [Request::Unsupported { reply: "spawn_result" }]);
    }

    #[test]
    fn an_endless_line_is_refused() {
        assert_eq!(parse_in_pieces(&[b'x'; MAX_LINE], 100), Err(ParseError::TooLong));
    }

    proptest! {
        #[test]
        fn the_cut_does_not_change_the_result(
            text in "((cmd=|mcmd=spawn|endcmd|put|get|barrier_in| key=k| value=v|totspawns=2|\\PC)\n?){0,20}",
            piece in 1usize..20,
        ) {
            prop_assert_eq!(parse_in_pieces(text.as_bytes(), piece), parse_in_pieces(text.as_bytes(), 4096));
        }
    }
}
