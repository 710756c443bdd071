//! What a plug-in prints: a name and a number on each line.

const NAME_BYTES_MAX: usize = 64;

/// `None` for a line that is empty or a comment. The error says what is wrong with it.
pub fn read(line: &str) -> Result<Option<(&str, f32)>, &'static str> {
    let line = line.trim_start_matches('\u{feff}').trim();
    if line.is_empty() || line.starts_with('#') {
        return Ok(None);
    }
    let (name, value) = line.split_once([' ', '\t']).ok_or("is not a name and a number")?;
    if !is_name(name) {
        return Err("has a name that is not up to 64 letters, digits, `_`, `-` and `.`");
    }
    let value = value.trim().parse::<f32>().ok().filter(|value| value.is_finite());
    value.map(|value| Some((name, value))).ok_or("has no finite number after its name")
}

pub fn is_name(name: &str) -> bool {
    (1..=NAME_BYTES_MAX).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_a_name_and_a_finite_number() {
        assert_eq!(read(" fan.1\t -1.5e3\r\n"), Ok(Some(("fan.1", -1500.0))));
        assert_eq!((read("\n"), read("# note")), (Ok(None), Ok(None)));
        assert!(["7", "a nan", "a 1e99", "a 1 2", "<b> 1", "a:b 1"].iter().all(|line| read(line).is_err()));
    }
}
