//! Text between Rust's UTF-8 and the database's encoding.

use std::ffi::{CStr, c_char};

use pgrx::pg_sys;

const UTF8: i32 = pg_sys::pg_enc::PG_UTF8 as i32;

pub fn database_is_utf8() -> bool {
    // SAFETY: reads a global.
    unsafe { pg_sys::GetDatabaseEncoding() == UTF8 }
}

/// A copy in the current memory context. Raises for a NUL, or a character the database lacks.
pub fn to_server(text: &str) -> *mut c_char {
    // SAFETY: both calls read `text.len()` bytes, and the result is a C string either way.
    unsafe {
        let converted = pg_sys::pg_any_to_server(text.as_ptr().cast(), text.len() as i32, UTF8);
        let unchanged = converted.cast_const() == text.as_ptr().cast();
        if unchanged { pg_sys::pnstrdup(converted, text.len()) } else { converted }
    }
}

/// Raises for text that has no UTF-8 form.
pub fn from_server(text: &CStr) -> String {
    // SAFETY: the result is `text` itself or a new C string.
    let converted = unsafe {
        CStr::from_ptr(pg_sys::pg_server_to_any(text.as_ptr(), text.count_bytes() as i32, UTF8))
    };
    converted.to_string_lossy().into_owned()
}

/// # Safety
/// `text` is null or a C string.
pub unsafe fn optional(text: *const c_char) -> Option<String> {
    // SAFETY: as the caller promises.
    (!text.is_null()).then(|| from_server(unsafe { CStr::from_ptr(text) }))
}

/// Runs `work` while receive functions take their text as UTF-8, whatever the client speaks.
pub fn receiving_utf8<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(i32);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the encoding was in use before, so its conversions are prepared.
            unsafe { pg_sys::SetClientEncoding(self.0) };
        }
    }
    // SAFETY: plain calls inside a transaction.
    let _restore = unsafe {
        let before = pg_sys::pg_get_client_encoding();
        (before != UTF8 && pg_sys::PrepareClientEncoding(UTF8) == 0).then(|| {
            pg_sys::SetClientEncoding(UTF8);
            Restore(before)
        })
    };
    work()
}
