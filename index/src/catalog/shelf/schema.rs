//! How a card is indexed. A change here, or to the words of a card, needs a new version of the volumes' seals.

use std::io;

use ride_closure::{CardState, TextField, Value};
use tantivy::TantivyDocument;
use tantivy::schema::{
    FAST, Field, IndexRecordOption, STORED, Schema, TextFieldIndexing, TextOptions, Value as _,
};

use crate::catalog::Hit;

pub const NAME: Field = Field::from_field_id(0);
pub const LABEL: Field = Field::from_field_id(1);
/// Everything that is matched as a whole, each kind with a first letter of its own.
pub const TAG: Field = Field::from_field_id(2);
pub const SIZE: Field = Field::from_field_id(3);
const HIT: Field = Field::from_field_id(4);

/// Longer than any query, and shorter than the terms that tantivy drops.
const TAG_BYTES_MAX: usize = 32 << 10;

pub enum Tag<'a> {
    Text(TextField, &'a str),
    Segments(usize),
    Segment(usize, &'a Value),
    Dotted(&'a str),
    State(CardState),
    Labelled,
}

impl Tag<'_> {
    pub fn text(&self) -> String {
        let mut text = match self {
            Self::Text(TextField::Family, text) => ["f", text].concat(),
            Self::Text(TextField::Maker, text) => ["m", text].concat(),
            Self::Text(TextField::Node, text) => ["n", text].concat(),
            Self::Segments(count) => format!("c{count}"),
            Self::Segment(position, value) => format!("p{position}.{value}"),
            Self::Dotted(text) => ["d", text].concat(),
            Self::State(state) => ["s", state.word()].concat(),
            Self::Labelled => "l".to_owned(),
        };
        text.truncate(text.floor_char_boundary(TAG_BYTES_MAX));
        text
    }
}

/// The fields are in the order of their numbers.
pub fn schema() -> Schema {
    let indexed = |tokenizer, option| {
        let indexing = TextFieldIndexing::default().set_tokenizer(tokenizer).set_index_option(option);
        TextOptions::default().set_indexing_options(indexing.set_fieldnorms(false))
    };
    let mut schema = Schema::builder();
    schema.add_text_field("name", indexed("whitespace", IndexRecordOption::WithFreqsAndPositions));
    schema.add_text_field("label", indexed("whitespace", IndexRecordOption::WithFreqsAndPositions));
    schema.add_text_field("tag", indexed("raw", IndexRecordOption::Basic));
    schema.add_u64_field("size", FAST);
    schema.add_bytes_field("hit", STORED);
    schema.build()
}

pub fn document(hit: &Hit) -> io::Result<TantivyDocument> {
    let (card, mut document) = (&hit.card, TantivyDocument::new());
    let labels = card.label_words();
    document.add_text(NAME, card.name_words().join(" "));
    document.add_text(LABEL, labels.join(" "));
    let mut tag = |tag: Tag<'_>| document.add_text(TAG, tag.text());
    for field in [TextField::Family, TextField::Maker, TextField::Node] {
        tag(Tag::Text(field, card.text(field)));
    }
    tag(Tag::Segments(card.segments.len()));
    card.segments.iter().enumerate().for_each(|(position, value)| tag(Tag::Segment(position, value)));
    card.dotted_labels().for_each(|dotted| tag(Tag::Dotted(&dotted)));
    CardState::ALL.into_iter().filter(|&state| card.state.is(state)).map(Tag::State).for_each(&mut tag);
    if !labels.is_empty() {
        tag(Tag::Labelled);
    }
    document.add_u64(SIZE, card.size.unwrap_or(0));
    document.add_bytes(HIT, &encode(hit)?);
    Ok(document)
}

pub fn hit(document: &TantivyDocument) -> io::Result<Hit> {
    decode(document.get_first(HIT).and_then(|value| value.as_bytes()).unwrap_or_default())
}

pub fn encode(value: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    bincode::serde::encode_to_vec(value, bincode::config::standard()).map_err(io::Error::other)
}

/// Only for bytes whose checksum is right.
pub fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    Ok(bincode::serde::decode_from_slice(bytes, bincode::config::standard()).map_err(io::Error::other)?.0)
}
