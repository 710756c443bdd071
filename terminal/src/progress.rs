//! Progress on standard error: a live bar for each rule on a terminal, a few plain lines otherwise.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use ride_site::{JobStatus, RuleStatus};

use crate::text::{self, harmless};
use crate::{output, summary};

const BARS_MAX: usize = 16;
const TITLE_WIDTH_MAX: usize = 28;

/// Plain lines come at doubling intervals between these two, so a log file stays short.
const INTERVAL_MIN: Duration = Duration::from_secs(5);
const INTERVAL_MAX: Duration = Duration::from_secs(600);

/// The bars leave the screen when it is dropped.
pub enum Display {
    Bars { headline: ProgressBar, bars: Vec<ProgressBar> },
    Plain { last_line: Instant, interval: Duration },
}

impl Display {
    pub fn new() -> Self {
        let screen = output::screen();
        if screen.is_hidden() {
            return Self::Plain { last_line: Instant::now(), interval: INTERVAL_MIN };
        }
        let headline = screen.add(ProgressBar::no_length().with_style(style("{wide_msg}")));
        Self::Bars { headline, bars: Vec::new() }
    }

    /// `transfers` counts the saves and loads that this terminal has yet to finish.
    pub fn show(&mut self, status: &JobStatus, transfers: usize) {
        let mut line = summary::headline(status);
        if transfers > 0 {
            line += &format!("; {} to transfer", text::count(transfers, "file"));
        }
        // With several rules, the pace of one says little of the job's end.
        if let [rule] = &status.rules[..]
            && let Some((share, left)) = outlook(rule, status.elapsed)
        {
            line += &format!("; {share}%, about {} left", text::whole_duration(left));
        }
        match self {
            Self::Plain { last_line, interval } if last_line.elapsed() >= *interval => {
                output::say(&(line + "\n"));
                (*last_line, *interval) = (Instant::now(), INTERVAL_MAX.min(*interval * 2));
            }
            Self::Plain { .. } => {}
            Self::Bars { headline, bars } => {
                headline.set_message(line);
                let rules = most_active(&status.rules);
                bars.resize_with(rules.len(), || {
                    let style = style("{prefix} {bar:20.cyan/blue} {wide_msg}").progress_chars("━╸─");
                    output::screen().add(ProgressBar::no_length().with_style(style))
                });
                let widths = rules.iter().map(|rule| console::measure_text_width(&harmless(&rule.title)));
                let width = widths.max().unwrap_or(0).min(TITLE_WIDTH_MAX);
                bars.iter().zip(rules).for_each(|(bar, rule)| draw(bar, rule, width));
            }
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        if let Self::Bars { headline, bars } = self {
            bars.iter().chain([&*headline]).for_each(ProgressBar::finish_and_clear);
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates above are well formed")
}

/// The rules that get a bar, in the order of the text.
fn most_active(rules: &[RuleStatus]) -> Vec<&RuleStatus> {
    let mut chosen: Vec<_> = rules.iter().enumerate().collect();
    chosen.sort_by_key(|(_, rule)| (rule.closures.running == 0, rule.closures.failed == 0, rule.complete));
    chosen.truncate(BARS_MAX);
    chosen.sort_by_key(|&(position, _)| position);
    chosen.into_iter().map(|(_, rule)| rule).collect()
}

fn draw(bar: &ProgressBar, rule: &RuleStatus, title_width: usize) {
    let counts = &rule.closures;
    let ended = counts.ran + counts.reused + counts.failed + counts.skipped;
    // While the total is unknown, the bar is of the closures seen so far.
    let seen = ended + counts.running + counts.ready + counts.waiting + u64::from(!rule.complete);
    bar.update(|state| {
        state.set_len(rule.total.unwrap_or(seen));
        state.set_pos(ended);
    });
    let title = harmless(&rule.title);
    bar.set_prefix(console::pad_str(&title, title_width, console::Alignment::Left, Some("…")).into_owned());
    let made = format!("{}/{}", counts.ran + counts.reused, summary::total(rule));
    bar.set_message([vec![made], summary::other_counts(counts)].concat().join(", "));
}

/// The percentage that has ended, and how long the rest takes at the pace so far, if both times are worth telling.
fn outlook(rule: &RuleStatus, elapsed: Duration) -> Option<(u64, Duration)> {
    let (counts, total) = (&rule.closures, rule.total? as f64);
    let timed = (counts.ran + counts.failed + counts.skipped) as f64;
    let ended = timed + counts.reused as f64;
    let left = Duration::try_from_secs_f64(elapsed.as_secs_f64() * (total - ended) / timed).ok()?;
    (elapsed.min(left) >= Duration::from_secs(2)).then_some(((100.0 * ended / total) as u64, left))
}
