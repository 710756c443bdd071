//! The sizes past which a program is refused, and the work past which a check is left to run time.

use std::time::Duration;

/// The most bytes that a program may have, and a sheet likewise.
pub const SOURCE_BYTES_MAX: usize = 64 << 20;
/// The most bytes that one closure may publish.
pub const PUBLISHED_BYTES_MAX: usize = 4 << 20;
/// Statements in one published text, those inside others included.
pub const PUBLISHED_STATEMENTS_MAX: usize = 20_000;
/// Inputs, results and their segments in one published text.
pub const PUBLISHED_NAMES_MAX: usize = 400_000;
/// Work on one published text that cannot be left to run time. See [`Budget`](crate::budget::Budget).
pub const PUBLISHED_WORK_MAX: usize = 3_000_000;
/// Errors that are shown for a published text.
pub const PUBLISHED_ERRORS_MAX: usize = 5;
/// Bindings of the `for` variables in the inputs of a rule that one site matches alone.
pub const SCOPE_BINDINGS_MAX: u64 = 10_000_000;
/// Parentheses, prefix operators and loops inside each other. The parser recurses this deep.
pub const NESTING_MAX: usize = 64;
/// Operands and operators in one expression.
pub const TERMS_MAX: usize = 10_000;
/// Segments in one name. A [`PatternIndex`](crate::PatternIndex) recurses this deep.
pub const SEGMENTS_MAX: usize = 32;
/// Variables in one rule.
pub const VARIABLES_MAX: usize = 64;
/// Inputs in one rule, and results likewise.
pub const NAMES_MAX: usize = 100_000;
/// Pairs of an input and a result that it could match, in the whole program.
pub const FEEDERS_MAX: usize = 20_000_000;
/// Paths that a program loads, rows of a sheet, and bindings of a rule that must be written out as rows.
pub const ROWS_MAX: usize = 1_000_000;
/// Items of a list that is known only at run time. Each is compared with those before it, for every binding.
pub const LATE_ITEMS_MAX: usize = 256;
/// The longest time limit. Adding it to any clock cannot overflow.
pub const TIME_MAX: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
/// Errors that are shown, and warnings likewise.
pub const DIAGNOSTICS_MAX: usize = 100;

/// Names that the search for clashes compares.
pub const CLAIMED_NAMES_MAX: usize = 10_000_000;
/// Save paths that are compared.
pub const SAVE_PATHS_MAX: usize = 1_000_000;
/// Steps of one check over the bindings of all rules. Bindings that `where` drops take steps too.
pub const STEPS_MAX: usize = 40_000_000;
/// The same for a published text.
pub const PUBLISHED_STEPS_MAX: usize = 100_000;
/// Unlinked names that are compared.
pub const UNLINKED_NAMES_MAX: usize = 1_000_000;
/// Of a kernel's grid, as in OpenCL.
pub const DIMENSIONS_MAX: usize = 3;
