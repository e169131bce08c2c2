//! What a URL says about where Redis is.
//!
//! The `redis` crate parses the URL of one server. This adds a list of hosts, Sentinel and `start_degraded`.

use redis::{
    Client, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo, RedisConnectionInfo, RedisError,
    RedisResult, TlsCertificates,
};

use super::is_transient;

const SENTINEL_PORT: u16 = 26379;

pub(super) struct Config {
    /// The servers or Sentinels that the URL names. There is at least one.
    pub(super) seeds: Vec<ConnectionInfo>,
    /// The name under which the seeds know the primary, if they are Sentinels.
    pub(super) sentinel_name: Option<String>,
    /// The credentials, database and TLS mode for every server that holds data.
    template: ConnectionInfo,
    certificates: Option<TlsCertificates>,
    pub(super) start_degraded: bool,
}

impl Config {
    /// No error repeats the URL, which may hold a password.
    pub(super) fn parse(url: &str, root_certificates: Option<&[u8]>) -> RedisResult<Self> {
        let (scheme, rest) = url.trim().split_once(':').unwrap_or_default();
        let (scheme, has_sentinel) = scheme.strip_suffix("+sentinel").map_or((scheme, false), |scheme| (scheme, true));
        let (authority, tail) = rest
            .strip_prefix("//")
            .map_or(("", rest), |rest| rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len())));
        if authority.contains(',') && authority.ends_with(':') && tail.starts_with("//") {
            return Err(invalid("several hosts share one scheme, as in redis://a:6379,b:6379"));
        }
        let (credentials, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));

        let (mut seeds, mut template, mut sentinel_name, mut start_degraded) = (Vec::new(), None, None, false);
        for host in hosts.split(',') {
            let url = redis::parse_redis_url(&format!("{scheme}://{credentials}{}{tail}", host.trim()));
            let mut url = url.ok_or_else(|| invalid("the URL is not of the form redis://host:port"))?;
            let is_unix = scheme.ends_with("unix");
            url.query_pairs().try_for_each(|(name, _)| check_parameter(&name, has_sentinel, is_unix))?;
            let option = |name| url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned());
            start_degraded = (option("start_degraded").map_or(Ok(false), |value| value.parse()))
                .map_err(|_| invalid("`start_degraded` must be `true` or `false`"))?;
            let (username, password) = (option("sentinel_username"), option("sentinel_password"));
            if has_sentinel {
                let path = url.path().trim_matches('/').to_owned();
                let (name, database) = path.split_once('/').unwrap_or((&path, ""));
                if name.is_empty() {
                    return Err(invalid("the name of the primary is missing, as in redis+sentinel://host/mymaster"));
                }
                sentinel_name = Some(percent_encoding::percent_decode_str(name).decode_utf8_lossy().into_owned());
                url.set_path(database);
                // This fails only for a URL without a host, which is refused next.
                _ = url.set_port(url.port().or(Some(SENTINEL_PORT)));
            }
            let info = url.into_connection_info()?;
            seeds.push(if has_sentinel { for_sentinel(info.clone(), username, password) } else { info.clone() });
            template = Some(info);
        }
        let template = template.expect("splitting a string gives at least one part");
        if matches!(template.addr(), ConnectionAddr::TcpTls { .. }) {
            crate::util::crypto::ensure_default();
        }
        let certificates = root_certificates.map(|pem| TlsCertificates {
            client_tls: None,
            root_cert: Some(crate::protocol::without_bom(pem).to_vec()),
        });
        Ok(Self { seeds, sentinel_name, template, certificates, start_degraded })
    }

    pub(super) fn database(&self) -> i64 {
        self.template.redis_settings().db()
    }

    pub(super) fn can_start_despite(&self, error: &RedisError) -> bool {
        is_transient(error) && (self.start_degraded || !error.is_io_error())
    }

    /// Describes the server that holds data at this address.
    pub(super) fn server_at(&self, host: String, port: u16) -> ConnectionInfo {
        let mut address = self.template.addr().clone();
        match &mut address {
            ConnectionAddr::TcpTls { host: tls_host, port: tls_port, .. } => (*tls_host, *tls_port) = (host, port),
            plain => *plain = ConnectionAddr::Tcp(host, port),
        }
        self.template.clone().set_addr(address)
    }

    pub(super) fn client(&self, info: ConnectionInfo) -> RedisResult<Client> {
        match self.certificates.clone() {
            Some(certificates) => Client::build_with_tls(info, certificates),
            None => Client::open(info),
        }
    }
}

/// Refuses a query parameter that would have no effect. The error leaves it out, since it may be a part of a password.
fn check_parameter(name: &str, has_sentinel: bool, is_unix: bool) -> RedisResult<()> {
    match name {
        "protocol" | "start_degraded" => Ok(()),
        "sentinel_username" | "sentinel_password" if has_sentinel => Ok(()),
        "db" | "user" | "pass" if is_unix => Ok(()),
        _ => Err(invalid(
            "the URL has an unknown query parameter: it takes `start_degraded` and `protocol`, with Sentinel also \
             `sentinel_username` and `sentinel_password`, and for a Unix socket `db`, `user` and `pass`",
        )),
    }
}

/// A Sentinel has credentials of its own, and no databases.
fn for_sentinel(info: ConnectionInfo, username: Option<String>, password: Option<String>) -> ConnectionInfo {
    let settings = username.into_iter().fold(RedisConnectionInfo::default(), RedisConnectionInfo::set_username);
    info.set_redis_settings(password.into_iter().fold(settings, RedisConnectionInfo::set_password))
}

fn invalid(reason: &'static str) -> RedisError {
    (ErrorKind::InvalidClientConfig, reason).into()
}
