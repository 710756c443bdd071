//! Programs and sheets are UTF-8. Any other file is refused by the name of what it is.

/// The text of a file. The error follows the file's name in a sentence, as in "is UTF-16 text".
pub fn decode(bytes: &[u8]) -> Result<&str, String> {
    let line = |at: usize| 1 + bytes[..at].iter().filter(|&&byte| byte == b'\n').count();
    let what = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] | [_, 0, 0, 0, ..] | [0, 0, 0, _, ..] => {
            "looks like UTF-32"
        }
        // Without a byte-order mark, UTF-16 of plain letters would pass for UTF-8 with NULs between them.
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [_, 0, ..] | [0, _, ..] => "looks like UTF-16",
        [b'P', b'K', 3, 4, ..] => "is a zip archive, such as an Excel (xlsx) or OpenDocument (ods) workbook",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "is an old Office file, such as an Excel (xls) workbook",
        [0x1f, 0x8b, ..] => "is compressed with gzip",
        _ => {
            return str::from_utf8(bytes).map_err(|error| {
                let (line, byte) = (line(error.valid_up_to()), bytes[error.valid_up_to()]);
                format!("is not UTF-8: line {line} has the byte {byte:#04x}, as in Latin-1 or Windows-1252")
            });
        }
    };
    Err(what.to_owned())
}
