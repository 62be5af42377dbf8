use crate::catalog::mask_key;
use crate::error::Result;
use crate::pg::function::{Call, sql_function};

sql_function!(dsgate_set_mask_secret = set_mask_secret);

fn set_mask_secret(call: &Call) -> Result<()> {
    mask_key::replace(call.optional::<String>(0)?.as_deref()).map_err(|mut error| {
        error.hide_statement = true;
        error
    })
}
