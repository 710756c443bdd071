//! The files that draw a report in a browser, and the page that holds them all.

use crate::Report;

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

/// Its policy lets it make no request at all.
pub fn html(report: &Report) -> String {
    let joined = |wanted: &str| -> String {
        let texts = ASSETS.iter().filter(|(_, kind, _)| *kind == wanted).map(|(.., text)| text);
        texts
            .flat_map(|text| text.split_inclusive('\n'))
            .filter(|line| !line.starts_with("import "))
            .collect()
    };
    // Only a string can hold a `<`, and without one nothing in it can end the element.
    let data = serde_json::json!(report).to_string().replace('<', "\\u003c");
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>RiDE report of job {job}</title>
<style>
{styles}</style>
</head>
<body class="report-page">
<noscript>This report is drawn by its own script, so it needs JavaScript.</noscript>
<script type="application/json" id="report">{data}</script>
<script type="module">
{script}document.body.append(drawReport(JSON.parse(document.getElementById("report").textContent)));
</script>
</body>
</html>
"#,
        job = report.job,
        styles = joined(CSS),
        script = joined(JAVASCRIPT),
    )
}
