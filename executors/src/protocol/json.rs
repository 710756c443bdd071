//! The parts of the protocol that are told apart by their JSON type. Serde's untagged enums would buffer each value,
//! and could not say what is wrong with one.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use data_encoding::BASE64;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serializer};

use super::{Block, Input, Made};

pub fn base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64.encode(bytes))
}

fn decode<E: Error>(text: &str) -> Result<Vec<u8>, E> {
    BASE64.decode(text.as_bytes()).map_err(|error| E::custom(format!("a block is not base64: {error}")))
}

pub mod digest {
    use data_encoding::HEXLOWER;

    use super::{Deserialize, Deserializer, Error, Serializer};

    pub fn serialize<S: Serializer>(digest: &[u8; 32], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&HEXLOWER.encode(digest))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<[u8; 32], D::Error> {
        let bytes = HEXLOWER.decode(String::deserialize(deserializer)?.as_bytes()).ok();
        bytes
            .and_then(|bytes| bytes.try_into().ok())
            .ok_or_else(|| Error::custom("a digest has 64 hex digits"))
    }
}

struct InputVisitor;

impl<'de> Visitor<'de> for InputVisitor {
    type Value = Input;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("base64 text, a file, or a list of entries")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Input, E> {
        Ok(Input::One(Block::Inline(decode(text)?)))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Input, A::Error> {
        Ok(Input::One(Block::Stored(Deserialize::deserialize(MapAccessDeserializer::new(map))?)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, entries: A) -> Result<Input, A::Error> {
        Deserialize::deserialize(SeqAccessDeserializer::new(entries)).map(Input::Gather)
    }
}

impl<'de> Deserialize<'de> for Input {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(InputVisitor)
    }
}

impl<'de> Deserialize<'de> for Block {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Input::deserialize(deserializer)? {
            Input::One(block) => Ok(block),
            Input::Gather(_) => Err(Error::custom("an entry of a gather is one block")),
        }
    }
}

struct MadeVisitor;

impl<'de> Visitor<'de> for MadeVisitor {
    type Value = Made;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("base64 text, null, or an object with `path` or `entries`")
    }

    fn visit_unit<E: Error>(self) -> Result<Made, E> {
        Ok(Made::Unwritten)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Made, E> {
        decode(text).map(Made::Inline)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Made, A::Error> {
        #[derive(Deserialize)]
        struct Fields {
            path: Option<PathBuf>,
            entries: Option<BTreeMap<String, Made>>,
        }
        match Fields::deserialize(MapAccessDeserializer::new(map))? {
            Fields { path: Some(path), entries: None } => Ok(Made::File { path }),
            Fields { path: None, entries: Some(entries) } => Ok(Made::Scatter { entries }),
            _ => Err(Error::custom("a result has either `path` or `entries`")),
        }
    }
}

impl<'de> Deserialize<'de> for Made {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MadeVisitor)
    }
}
