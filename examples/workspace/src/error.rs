//! What a call can fail with. The front end gets the 4xx variants as a TypeScript union.

use crate::members::Role;

pub(crate) type Result<T, E = AppError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error, wrpc::ApiError)]
pub(crate) enum AppError {
    #[error("The name {name} is taken")]
    #[status(409)]
    NameTaken { name: String },
    #[error("Wrong name or password")]
    #[status(401)]
    WrongPassword,
    #[error("Nobody has the name {name}")]
    #[status(404)]
    UnknownUser { name: String },
    /// It is the same for an organisation that does not exist.
    #[error("You are not a member of this organisation")]
    #[status(403)]
    NotAMember,
    #[error("Your role does not allow this")]
    #[status(403)]
    RoleTooLow { needed: Role },
    #[error("An organisation needs at least one owner")]
    #[status(409)]
    LastOwner,
    #[error("It does not exist, or has been deleted")]
    #[status(404)]
    Missing,
    #[error("the database failed")]
    #[status(500)]
    Database(#[from] sqlx::Error),
    #[error(transparent)]
    #[status(transparent)]
    Other(#[from] wrpc::Error),
}
