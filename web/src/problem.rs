//! Why a request gets no answer: a status, and a sentence that names the cause.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use ride_terminal::answers::{Error, Exit};
use serde_json::json;
use tokio::task::JoinError;

#[derive(Clone)]
pub struct Problem {
    status: StatusCode,
    message: String,
}

impl Problem {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.exit {
            // A node refuses a question only if it does not know what that is about.
            Exit::Refused => StatusCode::NOT_FOUND,
            Exit::NoNode => StatusCode::SERVICE_UNAVAILABLE,
            Exit::Failed | Exit::PipeClosed => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl From<JoinError> for Problem {
    fn from(_: JoinError) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the dashboard met an internal error")
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "error": self.message }))).into_response()
    }
}
