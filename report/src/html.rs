//! The files that draw a report in a browser, and the page that holds them all.

const CSS: &str = "text/css; charset=utf-8";
const JAVASCRIPT: &str = "text/javascript; charset=utf-8";

/// Each file's name, content type and text. A module imports only earlier ones, each in one line.
pub const ASSETS: [(&str, &str, &str); 7] = [
    ("theme.css", CSS, include_str!("../assets/theme.css")),
    ("chart.css", CSS, include_str!("../assets/chart.css")),
    ("report.css", CSS, include_str!("../assets/report.css")),
    ("format.js", JAVASCRIPT, include_str!("../assets/format.js")),
    ("chart.js", JAVASCRIPT, include_str!("../assets/chart.js")),
    ("timeline.js", JAVASCRIPT, include_str!("../assets/timeline.js")),
    ("report.js", JAVASCRIPT, include_str!("../assets/report.js")),
];
