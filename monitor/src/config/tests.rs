use super::*;
use crate::alerts::Cause;

const TEXT: &str = r#"
[sensors]
interval = "250ms"

[plugin.queue]
script = '''
#!/usr/bin/env python3
print("length 1")
'''
tags = ["head"]

[alert.long-queue]
when = "queue.length >= 12"
for = "1m"
command = ["mail", "-s", "queue", "root"]

[alert.room]
when = "disk.free:/scratch<10G"
webhook = "https://example.org/hook"

[queues]
default = "short"

[queue.all]
shares = { analyst = 2 }
nodes = { ids = ["00000000002a"] }

[queue.short]
parent = "all"
policy = "first-come"
slots_per_user = 8
closure_time = "1m"
closure_time_max = "5m"
"#;

#[test]
fn a_file_with_a_byte_order_mark_and_crlf_says_the_same() {
    let settings = Settings::parse(TEXT).unwrap();
    assert_eq!(Settings::parse(&format!("\u{feff}{}", TEXT.replace('\n', "\r\n"))).as_ref(), Ok(&settings));
    let threshold = |rule: &Rule| match &rule.cause {
        Cause::Threshold(threshold) => {
            (threshold.sensor.clone(), threshold.limit, threshold.lasting.as_secs())
        }
        other => panic!("{other:?}"),
    };
    assert_eq!(
        Vec::from_iter(settings.alerts.iter().map(threshold)),
        [("queue.length".to_owned(), 12.0, 60), ("disk.free:/scratch".to_owned(), (10u64 << 30) as f32, 0)]
    );
    assert!(!settings.plug_ins[0].tags.admit(&[]) && settings.interval == Duration::from_millis(250));
}

#[test]
fn each_flaw_is_named_with_its_line() {
    for (right, wrong, error) in [
        ("interval =", "intervall =", "line 3: unknown field `intervall`"),
        ("250ms", "1ms", "line 3: the time must be from 100ms to 1m"),
        ("plugin.queue", "plugin.cpu", "line 5: every node has sensors named `cpu.…`"),
        ("plugin.queue", "plugin.'../up'", "line 5: a name has up to 64"),
        ("#!/usr", "/usr", "line 6: a script begins with"),
        ("queue.length", "cpu.bussy", "line 13: there is no sensor `cpu.bussy`"),
        ("queue.length", "cpu.busy", "line 13: cpu.busy is a share from 0 to 1"),
        (">= 12", "> NaN", "line 13: `NaN` is no value of queue.length"),
        (">= 12", "is long", "line 13: `when` is `lost`, `returned`, or a threshold"),
        ("queue.length >= 12", "lost", "line 14: `for` goes only with a threshold"),
        (r#"["mail", "-s", "queue", "root"]"#, "[]", "line 15: the command is empty"),
        (r#"["mail", "-s", "queue", "root"]"#, "7", "line 15: a command is a text for bash"),
        ("https://", "ftp://", "line 19: a webhook is a URL"),
        ("webhook =", "# ", "line 17: an alert needs a `command`"),
        (r#"= "short""#, r#"= "long""#, "line 22: there is no `[queue.long]`"),
        ("analyst = 2", "analyst = 0", "line 25: the number must be from 1 to"),
        ("00000000002a", "2a", "line 26: write a node's id in full"),
        ("ids =", "id =", "line 26: unknown field `id`"),
        (r#"= "all""#, r#"= "any""#, "line 29: there is no `[queue.any]`"),
        (r#"= "all""#, r#"= "short""#, "line 29: the queue `short` lies within itself"),
        ("shares = { analyst = 2 }", "parent = 'short'", "line 25: the queue `short` lies within itself"),
        ("first-come", "fifo", "line 30: unknown variant `fifo`, expected `fair-share` or `first-come`"),
        ("user = 8", "user = -8", "line 31: invalid value"),
        ("5m", "30s", "line 32: the time must be from 1s to 30s"),
    ] {
        let found = Settings::parse(&TEXT.replacen(right, wrong, 1)).unwrap_err();
        assert!(found.starts_with(error), "{found}");
    }
}
