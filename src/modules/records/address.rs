//! What an action asks of a file or a service: its source and its attributes, with their parameters.

use std::collections::BTreeMap;

use crate::action::parameters::Context;
use crate::action::{self, DataObject, TRUNCATE_BEFORE};
use crate::catalog::connections;
use crate::connection::{Connection, Options, Place};
use crate::error::Result;
use crate::modules::Job;
use crate::remote::records::{Address, Protocol};

/// Options of the server that an action may set for itself.
const FORMAT: &[&str] = &[
    "Format",
    "Encoding",
    "Delimiter",
    "Quote",
    "Header Line",
    "Trim",
    "Null Text",
    "Decimal Separator",
    "Date Order",
    "First Year",
    "Records",
];
const PAGING: &[&str] = &["Next Link", "Next Parameter", "Page Size"];
const REQUEST: &[&str] = &["URL", "Method", "Headers", "Body", "Filter"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Module {
    Remote,
    WebService,
    Sap,
}

pub fn of(job: &Job<'_>, connection: &Connection, module: Module) -> Result<Address> {
    let action = job.action;
    let mut address = Address::new(connection, connections::optional_login(connection)?);
    let is_file = address.protocol == Protocol::File;
    let options = [FORMAT, if is_file { &[] } else { PAGING }].concat();
    let request = if is_file { &[] } else { REQUEST };
    action.allow_only_attributes(&[&[TRUNCATE_BEFORE], &*options, request].concat())?;

    let mut own = vec![("driver".to_owned(), connection.driver().name().to_owned())];
    for name in options {
        let value = job
            .action
            .exact_attribute(name)?
            .map(|value| resolve(job, &value, Context::Plain, name));
        own.extend(value.transpose()?.map(|value| (name.to_owned(), value)));
    }
    address.options.override_with(
        Options::parse(&own, Place::Server).map_err(|error| error.about("$.attributes"))?,
    );

    address.name = match job.action.exact_attribute("URL")? {
        Some(url) => resolve(job, url.trim(), Context::Url, "URL")?,
        None => path(job, if is_file { Context::FileName } else { Context::Url })?,
    };
    if address.name.is_empty() && (is_file || module == Module::Sap) {
        return Err(action::invalid(
            "$.sources[0].name is missing",
            "Name the file or the entity set, like \"name\": \"orders.csv\".",
        ));
    } else if is_file {
        return Ok(address);
    }
    address.filter = job
        .action
        .exact_attribute("Filter")?
        .map(|filter| resolve(job, &filter, Context::OData, "Filter"))
        .transpose()?;
    address.protocol = match module {
        _ if address.filter.is_some() => Protocol::OData,
        Module::Sap => Protocol::OData,
        Module::Remote => Protocol::Detected,
        Module::WebService => Protocol::Plain,
    };
    address.headers = headers(job)?;
    address.body = body(job, &mut address.headers)?;
    Ok(address)
}

fn source<'a>(job: &Job<'a>) -> Result<&'a DataObject> {
    // Tables of this database may be listed too, as the code may join them.
    let of_connection = job.action.sources.iter().filter(|source| source.connection.is_some());
    match of_connection.collect::<Vec<_>>()[..] {
        [source] => Ok(source),
        _ => Err(action::invalid(
            "$.sources must name exactly one file or one request",
            "Write one action for each, or repeat one with the attribute Loop Query.",
        )),
    }
}

/// The source's name, behind its schema as a folder.
fn path(job: &Job<'_>, context: Context) -> Result<String> {
    let source = source(job)?;
    let parts = [&source.written_schema, &source.written_name].into_iter().flatten();
    let resolved =
        parts.map(|part| job.action.parameters.resolve(part.trim(), context, &source.path));
    let mut parts = resolved.collect::<Result<Vec<_>>>()?;
    parts.retain(|part| !part.is_empty());
    Ok(parts.join("/"))
}

/// The name by which the code reads the source. It leaves out the query, which may hold a secret.
pub fn table_name(job: &Job<'_>) -> Result<String> {
    let written = source(job)?
        .written_name
        .clone()
        .or(job.action.exact_attribute("URL")?)
        .unwrap_or_default();
    let written = written.trim().split('?').next().unwrap_or_default();
    Ok(job
        .action
        .parameters
        .resolve(written, Context::Plain, "")
        .unwrap_or_else(|_| written.into()))
}

fn resolve(job: &Job<'_>, text: &str, context: Context, attribute: &str) -> Result<String> {
    job.action.parameters.resolve(text, context, &format!("$.attributes.\"{attribute}\""))
}

fn headers(job: &Job<'_>) -> Result<Vec<(String, String)>> {
    let written = job.action.exact_attribute("Headers")?.unwrap_or_else(|| "{}".into());
    let members: BTreeMap<String, serde_json::Value> =
        serde_json::from_str(&written).map_err(|_| {
            action::invalid(
                "$.attributes.Headers must be an object",
                "Write it like {\"Accept-Language\": \"de\"}.",
            )
        })?;
    let header = |(name, value): (String, serde_json::Value)| {
        let value = value.as_str().map_or_else(|| value.to_string(), Into::into);
        Ok((name.trim().to_owned(), resolve(job, value.trim(), Context::Header, "Headers")?))
    };
    members.into_iter().filter(|(_, value)| !value.is_null()).map(header).collect()
}

/// The body of a POST. Its media type says how a parameter's value is written into it.
fn body(job: &Job<'_>, headers: &mut Vec<(String, String)>) -> Result<Option<String>> {
    let method = job
        .action
        .exact_attribute("Method")?
        .map(|method| resolve(job, method.trim(), Context::Plain, "Method"));
    let body = match (
        method.transpose()?.map(|method| method.to_uppercase()).as_deref(),
        job.action.exact_attribute("Body")?,
    ) {
        (None | Some("GET"), None) => return Ok(None),
        (None | Some("POST"), body) => body.unwrap_or_default(),
        _ => {
            return Err(action::invalid(
                "$.attributes.Method must be POST, or GET without a Body",
                "A request is a GET unless it has a Body.",
            ));
        }
    };
    let given = headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
    let media_type = given.map(|(_, value)| value.to_lowercase()).unwrap_or_else(|| {
        let media_type = match body.trim_start().bytes().next() {
            None | Some(b'{' | b'[') => "application/json",
            Some(b'<') => "application/xml",
            _ => "application/x-www-form-urlencoded",
        };
        media_type.into()
    });
    if given.is_none() {
        headers.push(("Content-Type".into(), media_type.clone()));
    }
    let contexts = [("json", Context::Json), ("urlencoded", Context::Url), ("xml", Context::Xml)];
    let context = contexts.into_iter().find(|(word, _)| media_type.contains(word));
    resolve(job, &body, context.map_or(Context::Plain, |(_, context)| context), "Body").map(Some)
}
