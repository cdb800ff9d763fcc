use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Bytes, written such as `4G`. As in other schedulers, every unit is a power of 1,024.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Size(pub u64);

const PREFIXES: [&str; 5] = ["B", "K", "M", "G", "T"];

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let upper = text.trim().to_ascii_uppercase();
        let (number, unit) =
            upper.split_at(upper.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(upper.len()));
        let prefix = unit.strip_suffix("IB").or(unit.strip_suffix('B')).filter(|rest| !rest.is_empty());
        let power = match prefix.unwrap_or(unit) {
            "" if number == "0" => Some(0),
            prefix => PREFIXES.iter().position(|known| *known == prefix),
        };
        let bytes = number.trim().parse::<f64>().ok().zip(power);
        let bytes = bytes.map(|(number, power)| number * 1024f64.powi(power as i32));
        let bytes = bytes.filter(|bytes| (0.0..=(1u64 << 60) as f64).contains(bytes));
        bytes
            .map(|bytes| Self(bytes.ceil() as u64))
            .ok_or_else(|| format!("{text:?} is not a size such as 512M or 4G"))
    }
}

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// Exact, in the largest unit that allows it.
impl From<Size> for String {
    fn from(Size(bytes): Size) -> Self {
        let power = (bytes.trailing_zeros() as usize / 10).min(PREFIXES.len() - 1);
        format!("{}{}", bytes >> (10 * power), PREFIXES[power])
    }
}

#[cfg(test)]
mod tests {
    use super::Size;

    #[test]
    fn sizes_are_binary_and_need_a_unit() {
        for text in ["2G", "2g", "2.0gb", "2 GiB", "2048MB", "2097152K", "2147483648B"] {
            assert_eq!(text.parse(), Ok(Size(2 << 30)), "{text}");
        }
        for text in ["", "4", "G", "-1G", "4X", "nanG", "1e99T"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
        assert_eq!([Size(1536 << 20), Size(1025)].map(String::from), ["1536M", "1025B"]);
    }
}
