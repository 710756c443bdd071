//! The hours in which a volunteer works, by its machine's local time.

use std::str::FromStr;

use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DAY_MINUTES: u32 = 24 * 60;
const WEEK_MINUTES: u32 = 7 * DAY_MINUTES;

/// One value of `--hours`: spans of the week, each as its first minute after Monday's midnight and its length.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hours(Vec<(u32, u32)>);

impl Hours {
    pub fn include(&self, time: DateTime) -> bool {
        let [day, hour, minute] =
            [time.weekday().to_monday_zero_offset(), time.hour(), time.minute()].map(|it| it as u32);
        let now = day * DAY_MINUTES + hour * 60 + minute;
        self.0.iter().any(|(start, length)| (now + WEEK_MINUTES - start) % WEEK_MINUTES < *length)
    }
}

/// Days, times or both, such as `mon-fri 18-8`, `sat,sun` or `22:30-06:00`. A night belongs to the day of its evening.
impl FromStr for Hours {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut days, mut times) = (Vec::new(), Vec::new());
        for word in text.split([' ', ',']).filter(|word| !word.is_empty()) {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            match (day(first).zip(day(last)), minute(first).zip(minute(last))) {
                (Some(_), _) if !times.is_empty() => {
                    return Err(
                        "the days come before the times; give --hours again for other days".to_owned()
                    );
                }
                (Some((first, last)), _) => {
                    days.extend((0..=(last + 7 - first) % 7).map(|day| (first + day) % 7))
                }
                (_, Some((start, end))) if start != end && start < DAY_MINUTES => {
                    times.push((start, if start < end { end - start } else { end + DAY_MINUTES - start }))
                }
                _ => {
                    return Err(format!(
                        "`{word}` is neither days such as mon-fri, nor times such as 18-8 or 22:30-06:00"
                    ));
                }
            }
        }
        match (days.is_empty(), times.is_empty()) {
            (true, true) => return Err("give days, times or both, such as 'mon-fri 18-8'".to_owned()),
            (true, false) => days.extend(0..7),
            (false, true) => times.push((0, DAY_MINUTES)),
            (false, false) => {}
        }
        let spans = days
            .iter()
            .flat_map(|day| times.iter().map(move |(start, length)| (day * DAY_MINUTES + start, *length)));
        Ok(Self(spans.collect()))
    }
}

fn day(word: &str) -> Option<u32> {
    let word = word.to_lowercase();
    DAYS.iter().position(|day| word.len() >= 3 && day.starts_with(&word)).map(|day| day as u32)
}

fn minute(word: &str) -> Option<u32> {
    let (hour, minute) = word.split_once(':').unwrap_or((word, "0"));
    let (hour, minute) = (hour.parse::<u8>().ok()?, minute.parse::<u8>().ok().filter(|&minute| minute < 60)?);
    Some(u32::from(hour) * 60 + u32::from(minute)).filter(|&minute| minute <= DAY_MINUTES)
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    /// The first of March 2027 is a Monday.
    fn includes(hours: &str, day: i8, hour: i8, minute: i8) -> bool {
        hours.parse::<Hours>().unwrap().include(date(2027, 3, day).at(hour, minute, 0, 0))
    }

    #[test]
    fn a_night_belongs_to_the_day_of_its_evening() {
        let moments = [(1, 7, 0), (1, 17, 59), (1, 18, 0), (2, 7, 59), (2, 8, 0), (6, 7, 0), (6, 19, 0)];
        let on_duty = moments.map(|(day, hour, minute)| includes("Mon-Fri 18-8", day, hour, minute));
        assert_eq!(on_duty, [false, false, true, true, false, true, false]);
        assert!(includes("sun 22:30-06:00", 1, 5, 59) && !includes("sun 22:30-06:00", 7, 22, 29));
    }

    #[test]
    fn days_or_times_may_be_left_out() {
        assert!(includes("sat,sunday", 7, 23, 59) && !includes("sat,sunday", 8, 0, 0));
        assert!(includes("fri-mon", 1, 12, 0) && !includes("fri-mon", 2, 12, 0));
        assert!(
            includes("0-24", 3, 23, 59)
                && includes("9-12,14-18", 3, 14, 0)
                && !includes("9-12,14-18", 3, 13, 0)
        );
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "9", "9-9", "9-25", "24-3", "9:60-10", "mo-fr", "mon-9", "mon 9-12 tue", "nights"] {
            assert!(text.parse::<Hours>().is_err(), "{text}");
        }
    }
}
