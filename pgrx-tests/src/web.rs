//! A web service on a port of its own, which answers as a test tells it to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::HOST;

#[derive(Clone, Debug)]
pub struct WebRequest {
    /// The requests that came before it.
    pub number: usize,
    pub arrived: Instant,
    pub method: String,
    /// The path and the query, as they were sent.
    pub target: String,
    pub body: String,
    headers: Vec<(String, String)>,
}

impl WebRequest {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(own, _)| own.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    /// Still percent-encoded.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.target
            .split(['?', '&'])
            .skip(1)
            .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    fn read(stream: &mut impl BufRead) -> Option<Self> {
        let mut head = stream.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = head.next()?;
        let (method, target) = first.rsplit_once(' ')?.0.split_once(' ')?;
        let header =
            |line: String| line.split_once(": ").map(|(name, value)| (name.into(), value.into()));
        let mut request = Self {
            number: 0,
            arrived: Instant::now(),
            method: method.into(),
            target: target.into(),
            body: String::new(),
            headers: head.filter_map(header).collect(),
        };
        let length = request.header("content-length").map_or(0, |length| length.parse().unwrap());
        stream.take(length).read_to_string(&mut request.body).ok()?;
        Some(request)
    }
}

pub struct WebResponse {
    status: u16,
    headers: String,
    body: Vec<u8>,
    /// Sends only this much of the body. It then hangs up if told to, and otherwise stays silent.
    stop: Option<(usize, bool)>,
}

impl WebResponse {
    pub fn new(status: u16, media_type: &str, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: String::new(), body: body.into(), stop: None }
            .header("Content-Type", media_type)
    }

    pub fn json(body: impl ToString) -> Self {
        Self::new(200, "application/json", body.to_string())
    }

    pub fn status(status: u16) -> Self {
        Self::new(status, "text/plain", "")
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn cut_after(self, bytes: usize) -> Self {
        Self { stop: Some((bytes, true)), ..self }
    }

    pub fn silent_after(self, bytes: usize) -> Self {
        Self { stop: Some((bytes, false)), ..self }
    }
}

type Handler = dyn Fn(&WebRequest) -> WebResponse + Send + Sync;

pub struct WebServer {
    port: u16,
    requests: Arc<Mutex<Vec<WebRequest>>>,
    stopped: Arc<AtomicBool>,
}

impl WebServer {
    pub fn start(handler: impl Fn(&WebRequest) -> WebResponse + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind((HOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = Self { port, requests: Arc::default(), stopped: Arc::default() };
        let (requests, stopped, handler) =
            (server.requests.clone(), server.stopped.clone(), Arc::new(handler));
        std::thread::spawn(move || {
            for stream in
                listener.incoming().flatten().take_while(|_| !stopped.load(Ordering::SeqCst))
            {
                let (requests, handler) = (requests.clone(), handler.clone());
                std::thread::spawn(move || serve(stream, &*handler, &requests));
            }
        });
        server
    }

    /// Without a closing slash.
    pub fn url(&self) -> String {
        format!("http://{HOST}:{}", self.port)
    }

    pub fn requests(&self) -> Vec<WebRequest> {
        self.requests.lock().unwrap().clone()
    }
}

impl Drop for WebServer {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect((HOST, self.port));
    }
}

fn serve(stream: TcpStream, handler: &Handler, requests: &Mutex<Vec<WebRequest>>) {
    stream.set_nodelay(true).unwrap();
    let mut reader = BufReader::new(&stream);
    while let Some(mut request) = WebRequest::read(&mut reader) {
        {
            let mut requests = requests.lock().unwrap();
            request.number = requests.len();
            requests.push(request.clone());
        }
        let WebResponse { status, headers, body, stop } = handler(&request);
        let head =
            format!("HTTP/1.1 {status} Status\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
        let (length, hangs_up) = stop.unwrap_or((body.len(), false));
        if (&stream).write_all(&[head.as_bytes(), &body[..length]].concat()).is_err() || hangs_up {
            return;
        }
    }
}
