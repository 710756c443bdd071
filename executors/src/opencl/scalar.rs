//! The types of a kernel's scalar arguments, and numbers in them.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Integer { bytes: usize, signed: bool },
    Float,
    Double,
}

impl Scalar {
    /// A built-in type, as drivers spell it.
    pub fn named(name: &str) -> Option<Self> {
        let unsigned = name.strip_prefix("unsigned ").or(name.strip_prefix('u'));
        let bytes = match (unsigned.unwrap_or(name), unsigned) {
            ("float", None) => return Some(Self::Float),
            ("double", None) => return Some(Self::Double),
            ("char", _) => 1,
            ("short", _) => 2,
            ("int", _) => 4,
            ("long", _) => 8,
            _ => return None,
        };
        Some(Self::Integer { bytes, signed: unsigned.is_none() })
    }

    /// The little-endian bytes of a decimal number, or what is wrong with it. A float is the nearest one.
    pub fn encode(self, text: &str) -> Result<Vec<u8>, &'static str> {
        const TOO_LARGE: &str = "does not fit";
        let text = text.trim();
        let real: f64 = text.parse().map_err(|_| "is not a number")?;
        // Only one that is spelt `inf` may be infinite.
        let has_digits = text.contains(|c: char| c.is_ascii_digit());
        match self {
            Self::Double if real.is_infinite() && has_digits => Err(TOO_LARGE),
            Self::Double => Ok(real.to_le_bytes().into()),
            Self::Float => match text.parse::<f32>() {
                Ok(single) if single.is_finite() || !has_digits => Ok(single.to_le_bytes().into()),
                _ => Err(TOO_LARGE),
            },
            Self::Integer { bytes, signed } => {
                let span = 1_i128 << (8 * bytes);
                let range = if signed { -span / 2..span / 2 } else { 0..span };
                match text.parse::<i128>() {
                    Ok(number) if range.contains(&number) => Ok(number.to_le_bytes()[..bytes].into()),
                    Err(_) if real.abs() < span as f64 || real.is_nan() => Err("is not an integer"),
                    _ => Err(TOO_LARGE),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(name: &str, text: &str) -> Result<Vec<u8>, &'static str> {
        Scalar::named(name).unwrap().encode(text)
    }

    #[test]
    fn an_integer_fits_up_to_the_ends_of_its_type() {
        assert_eq!(encode("char", "-128"), Ok(vec![128]));
        assert_eq!(encode("uchar", " 255\n"), Ok(vec![255]));
        assert_eq!(encode("unsigned short", "0258"), Ok(vec![2, 1]));
        assert_eq!(encode("ulong", "18446744073709551615"), Ok(vec![255; 8]));
        for (name, text) in
            [("char", "128"), ("uint", "-1"), ("int", "2147483648"), ("long", &"9".repeat(50))]
        {
            assert_eq!(encode(name, text), Err("does not fit"), "{name} {text}");
        }
        assert_eq!(encode("int", "1.5"), Err("is not an integer"));
        assert_eq!(encode("int", ""), Err("is not a number"));
    }

    #[test]
    fn a_float_is_rounded_but_never_to_infinity() {
        assert_eq!(encode("float", "0.1"), Ok(0.1_f32.to_le_bytes().into()));
        assert_eq!(encode("double", "-3"), Ok((-3_f64).to_le_bytes().into()));
        assert_eq!(encode("float", "inf"), Ok(f32::INFINITY.to_le_bytes().into()));
        assert_eq!(encode("float", "1e39"), Err("does not fit"));
        assert_eq!(encode("double", "1e309"), Err("does not fit"));
        assert_eq!((Scalar::named("float4"), Scalar::named("ufloat")), (None, None));
    }
}
