//! Why a request gets no answer: a status, and a sentence that names the cause.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use ride_access::Ground;
use ride_node::ClientError;
use ride_terminal::answers::{Error, Exit};
use serde_json::json;
use tokio::task::JoinError;

/// How the node's refusal begins if what a request names is not there, or is hidden from its caller.
const ABSENCE: &str = "there is no ";

#[derive(Clone)]
pub struct Problem {
    pub status: StatusCode,
    pub message: String,
}

impl Problem {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn missing(message: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    /// Unlike a question, a change may be refused for what it is.
    pub fn of_change(mut error: Error) -> Self {
        if error.exit == Exit::Refused {
            error.ground.get_or_insert(Ground::Invalid);
        }
        error.into()
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        let status = match (error.ground, error.exit) {
            (Some(Ground::Stranger), _) => StatusCode::UNAUTHORIZED,
            (Some(Ground::Forbidden), _) => StatusCode::FORBIDDEN,
            (Some(Ground::Throttled), _) => StatusCode::TOO_MANY_REQUESTS,
            (Some(Ground::Invalid), _) if !message.starts_with(ABSENCE) => StatusCode::BAD_REQUEST,
            // A node refuses a question only if it does not know what that is about.
            (_, Exit::Refused) => StatusCode::NOT_FOUND,
            (_, Exit::NoNode) => StatusCode::SERVICE_UNAVAILABLE,
            (_, Exit::Failed | Exit::PipeClosed) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, message }
    }
}

impl From<ClientError> for Problem {
    fn from(error: ClientError) -> Self {
        Self::of_change(error.into())
    }
}

impl From<JoinError> for Problem {
    fn from(_: JoinError) -> Self {
        Self::internal("the dashboard met an internal error")
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "error": self.message }))).into_response()
    }
}
