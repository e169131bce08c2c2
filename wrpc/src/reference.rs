//! The details that the manual leaves out: exact rules, every limit, and wire and storage formats.
//!
//! This module holds only documentation. To learn wrpc, start with the manual in the repository's `docs` directory.

/// The pages link to each other's files, so that they can be read in the repository too. In Markdown the first
/// definition of a link wins, so the ones that are put in front of each page lead to the modules instead.
macro_rules! pages {
    ($($page:ident)*) => {
        pages!(@each [$(concat!("[", stringify!($page), "]: crate::reference::", stringify!($page), "\n")),*] $($page)*);
    };
    (@each $links:tt $($page:ident)*) => {
        $(pages!(@one $links $page);)*
    };
    (@one [$($link:expr),*] $page:ident) => {
        #[doc = concat!($($link,)* "\n", include_str!(concat!("../doc/", stringify!($page), ".md")))]
        pub mod $page {}
    };
}

pages! {
    auth bounds clients cluster errors files http limits methods pipeline protocol queues quotas realtime schemas server
    stores telemetry transports
}
