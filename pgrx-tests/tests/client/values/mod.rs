//! Values arrive identical, by every transport and loader.

mod compression;
mod encodings;
mod settings;
mod stored_form;
mod types;
