//! One scrape of an agent's `/metrics`.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};

use super::DEADLINE;

#[derive(Debug)]
pub struct Metrics(BTreeMap<String, f64>);

/// The status and the body.
pub fn http_get(address: SocketAddr, path: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    let response = std::io::read_to_string(stream).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
}

impl Metrics {
    pub fn scrape(address: SocketAddr) -> Self {
        let (status, body) = http_get(address, "/metrics");
        assert_eq!(status, 200, "{body}");
        let samples =
            body.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
        Self(samples.map(|(series, value)| (series.into(), value.parse().unwrap())).collect())
    }

    /// One series, as in `name{label="value"}`, or the sum of all with a name. A series appears when
    /// it is first used, so one that is missing is 0.
    pub fn get(&self, series: &str) -> f64 {
        let matches = |found: &str| found == series || found.split('{').next() == Some(series);
        self.0.iter().filter(|(found, _)| matches(found)).fold(0.0, |sum, (_, value)| sum + value)
    }

    pub fn fences(&self, algorithm: &str) -> f64 {
        self.get(&format!("fairing_fences_total{{algorithm=\"{algorithm}\"}}"))
    }
}
