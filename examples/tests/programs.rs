//! Runs each program as its doc comment says to.

use std::{
    io::{BufRead, BufReader, Lines, Read, Write},
    net::TcpStream,
    os::unix::net::UnixStream,
    process::{Child, ChildStdout, Command, Stdio},
};

struct Program {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
    address: String,
}

impl Program {
    fn start(path: &str, args: &[&str]) -> Self {
        let mut child = Command::new(path).args(args).env("JWT_SECRET", "test").stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut program = Self { child, output, address: String::new() };
        program.address = program.line_after("Listening on ").trim_start_matches("http://").to_owned();
        program
    }

    fn serve(path: &str) -> Self {
        Self::start(path, &["--listen", "127.0.0.1:0"])
    }

    fn line_after(&mut self, prefix: &str) -> String {
        self.output.find_map(|line| Some(line.unwrap().trim().strip_prefix(prefix)?.to_owned())).expect(prefix)
    }

    fn request(&self, line: &str, header: &str, body: &str) -> (u16, String) {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        let (host, length) = (&self.address, body.len());
        write!(socket, "{line} HTTP/1.0\r\nhost: {host}\r\ncontent-length: {length}\r\n{header}\r\n\r\n{body}")
            .unwrap();
        let mut answer = String::new();
        socket.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    fn get(&self, path: &str) -> (u16, String) {
        self.request(&format!("GET {path}"), "accept: */*", "")
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

#[test]
fn the_demo_prints_its_limits_and_refuses_the_sixth_login() {
    let mut demo = Program::serve(env!("CARGO_BIN_EXE_demo"));
    let listed = demo.line_after("auth/login");
    assert!(listed.contains("POST /api/login") && listed.contains("5 per 1m"), "{listed}");
    assert!(demo.line_after("curl").contains(&demo.address));
    let login = |body| demo.request("POST /api/login", "content-type: application/x-www-form-urlencoded", body).0;
    assert_eq!(login("user=ada&password=lovelace"), 200);
    assert_eq!(["user=ada&password=guess"; 5].map(login), [401, 401, 401, 401, 429]);
}

#[test]
fn the_demo_page_works_in_chromium() {
    let mut run = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/browser/run"));
    assert!(run.args(["demo.js", env!("CARGO_BIN_EXE_demo")]).status().unwrap().success());
}

#[test]
fn minimal() {
    let program = Program::serve(env!("CARGO_BIN_EXE_minimal"));
    assert_eq!(program.get("/api/hello/Ada"), (200, r#""Hello, Ada!""#.into()));
}

#[test]
fn in_axum() {
    let program = Program::serve(env!("CARGO_BIN_EXE_in_axum"));
    assert_eq!((program.get("/").0, program.get("/api/region")), (200, (200, r#""eu""#.into())));
}

#[test]
fn jwt() {
    let mut program = Program::serve(env!("CARGO_BIN_EXE_jwt"));
    let token = program.line_after("TOKEN=");
    let plan = |token: &str| program.request("GET /api/plan", &format!("authorization: Bearer {token}"), "");
    assert_eq!(plan(&token), (200, r#""pro""#.into()));
    assert_eq!(plan(&format!("{token}x")).0, 403);
}

#[test]
fn hand_written_limiter() {
    let program = Program::serve(env!("CARGO_BIN_EXE_hand_written_limiter"));
    assert_eq!(["/api/report"; 4].map(|path| program.get(path).0), [200, 200, 200, 429]);
}

#[test]
fn unix_socket() {
    let path = std::env::temp_dir().join(format!("wrpc-{}.sock", std::process::id()));
    let program = Program::start(env!("CARGO_BIN_EXE_unix_socket"), &[path.to_str().unwrap()]);
    let refused = [(); 6].map(|()| {
        let mut socket = UnixStream::connect(&program.address).unwrap();
        writeln!(socket, r#"{{"type":"call","id":1,"method":"clock/uptime"}}"#).unwrap();
        BufReader::new(socket).lines().next().unwrap().unwrap().contains(r#""code":429"#)
    });
    std::fs::remove_file(path).unwrap();
    assert_eq!(refused, [false, false, false, false, false, true]);
}
