//! Tells a request of the dashboard's own page from one that another page has made a browser send.
//!
//! No cookie carries any right, so a forged request has none. This guards what needs none, which is signing in, and
//! a proxy that adds a token to every request. A browser names the page in headers that no script can set.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::{HeaderMap, Uri};

const FOREIGN: &str = "a page of another site or port has sent this request";
const UNPROVEN: &str = "a page that has come over plain HTTP may change something only if its host is `localhost` or a \
    loopback address; start the node with --web-tls, or open it by such a name";

/// Why a request with these headers may change nothing.
pub fn doubt(headers: &HeaderMap) -> Option<&'static str> {
    let site = headers.get("sec-fetch-site");
    if site.is_some_and(|site| site != "same-origin") {
        return Some(FOREIGN);
    }
    let Ok(origin) = Uri::try_from(headers.get(ORIGIN)?.as_bytes()) else { return Some(FOREIGN) };
    let is_own = |(origin, host): (&str, &[u8])| origin.as_bytes().eq_ignore_ascii_case(host);
    let names = origin.authority().map(|it| it.as_str()).zip(headers.get(HOST).map(|it| it.as_bytes()));
    // A proxy may have changed the host, so the browser's own word comes first.
    if site.is_none() && !names.is_some_and(is_own) {
        return Some(FOREIGN);
    }
    // Whoever owns a name can point it at this machine, but has no certificate that this machine would show.
    (origin.scheme_str() != Some("https") && !origin.host().is_some_and(is_loopback)).then_some(UNPROVEN)
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    address.map_or(host == "localhost" || host.ends_with(".localhost"), |address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderName;

    use super::*;

    #[test]
    fn only_the_dashboards_own_page_and_programs_may_change_anything() {
        for (host, origin, site, verdict) in [
            ("head:80", "", "", None),
            ("127.0.0.1:80", "http://127.0.0.1:80", "same-origin", None),
            ("[::1]:80", "http://[::1]:80", "", None),
            ("head:80", "https://head:80", "", None),
            ("127.0.0.1:80", "https://proxy.example.org", "same-origin", None),
            ("127.0.0.1:80", "http://127.0.0.1:81", "same-site", Some(FOREIGN)),
            ("127.0.0.1:80", "http://127.0.0.1:81", "", Some(FOREIGN)),
            ("127.0.0.1:80", "", "cross-site", Some(FOREIGN)),
            ("127.0.0.1:80", "null", "", Some(FOREIGN)),
            ("rebound.example.org:80", "http://rebound.example.org:80", "", Some(UNPROVEN)),
            ("localhost.example.org", "http://localhost.example.org", "same-origin", Some(UNPROVEN)),
        ] {
            let given = [("host", host), ("origin", origin), ("sec-fetch-site", site)];
            let given = given.into_iter().filter(|(_, value)| !value.is_empty());
            let headers = given.map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap()));
            assert_eq!(doubt(&headers.collect()), verdict, "{origin} at {host}");
        }
    }
}
