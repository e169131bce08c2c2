//! Works out whom a policy counts, and what it charges them.

use std::{
    net::{IpAddr, Ipv6Addr},
    sync::atomic::{AtomicU8, Ordering::Relaxed},
};

use ipnet::IpNet;
use smallvec::SmallVec;

use super::{
    ArgValues, KeyBy, KeyValue, Policy, Quota,
    args::not_given,
    counters::{Charge, Key, Keyspace, Part},
    policy::{Cost, Function},
};
use crate::{Caller, Context, Error, Result, util::network};

/// What is known of whoever is charged.
#[derive(Clone, Copy)]
pub(super) struct KeyInputs<'a> {
    pub(super) caller: Option<&'a Caller>,
    pub(super) cx: Option<&'a Context>,
    /// Stands in for the user of the context's session.
    pub(super) user: Option<&'a str>,
    pub(super) args: &'a ArgValues,
}

/// What a policy's functions said of one call.
#[derive(Default)]
pub(super) struct Resolved {
    pub(super) exempt: bool,
    pub(super) quota: Option<Quota>,
    /// One for each `with` key.
    pub(super) keys: Vec<Option<KeyValue>>,
}

/// The positions of the `arg(..)` keys whose text is counted as it is, one bit each.
///
/// A guard may admit a caller to `ACME` and not to `acme`, so the two must not share a bucket. This belongs to the
/// limit's name rather than to one policy, so that all members and code that use the name agree.
#[derive(Debug, Default)]
pub(super) struct ExactKeys(AtomicU8);

impl ExactKeys {
    /// Adds the keys of `policy` that are one of the `guarded` arguments, are part of one, or contain one.
    pub(super) fn add(&self, policy: &Policy, guarded: &[&str]) {
        fn segments(path: &str) -> impl Iterator<Item = &str> {
            path.split('.').map(|segment| segment.trim().trim_start_matches("r#").trim_start_matches('_'))
        }
        for (position, key) in policy.keys().iter().enumerate() {
            if let KeyBy::Arg(label) = key
                && guarded.iter().any(|path| segments(path).zip(segments(label)).all(|(one, other)| one == other))
            {
                self.0.fetch_or(1 << position, Relaxed);
            }
        }
    }

    fn contains(&self, position: usize) -> bool {
        self.0.load(Relaxed) & (1 << position) != 0
    }
}

/// How addresses are grouped, and which are left alone.
#[derive(Debug)]
pub(super) struct AddressRules {
    ipv6_mask: u128,
    /// Sorted, with no two overlapping.
    allowed: Vec<IpNet>,
}

impl Policy {
    /// A charge of 1 under this policy, on the key that everyone shares in `space`.
    #[inline(always)]
    pub(super) fn blank_charge(&self, space: &Keyspace) -> Charge {
        Charge::new(space.key(&[]), self.rule).with_shadow(self.shadow)
    }

    /// Asks the policy's functions, and no further once the call is known to be exempt.
    pub(super) async fn resolve_functions(&self, cx: &Context, args: &ArgValues) -> Result<Resolved> {
        let exempt = match self.exempt {
            Some(Function::OfContext(function)) => function(cx).await?,
            Some(Function::OfArgs(label)) => args.exempt_for(label)?,
            None => false,
        };
        let mut resolved = Resolved { exempt, ..Resolved::default() };
        if exempt {
            return Ok(resolved);
        }
        resolved.quota = match self.limit_with {
            Some(Function::OfContext(function)) => function(cx).await?,
            Some(Function::OfArgs(label)) => args.quota_for(label)?,
            None => None,
        };
        for key in self.keys() {
            match key {
                KeyBy::With(function) => resolved.keys.push(function(cx).await?),
                KeyBy::WithArgs(label) => resolved.keys.push(args.function_key_for(label)?),
                _ => {}
            }
        }
        Ok(resolved)
    }
}

impl<'a> KeyInputs<'a> {
    #[inline]
    pub(super) fn of(cx: &'a Context, args: &'a ArgValues) -> Self {
        Self { caller: Some(cx.caller()), cx: Some(cx), user: None, args }
    }

    /// Gives a charge from [`Policy::blank_charge`] its key, quota and cost. A charge is too large to be moved cheaply.
    #[inline(always)]
    pub(super) fn fill(
        &self,
        charge: &mut Charge,
        policy: &Policy,
        resolved: &Resolved,
        exact: &ExactKeys,
        addresses: &AddressRules,
    ) -> Result<()> {
        match policy.keys() {
            [KeyBy::Ip] => charge.key.set_parts(&[self.address(addresses)?]),
            [KeyBy::Global] => {}
            _ => charge.key = self.key(policy, resolved, charge.key.space(), exact, addresses)?,
        }
        if let Some(quota) = resolved.quota {
            charge.rule = quota.apply(policy.rule);
        }
        charge.set_cost(match policy.cost {
            Cost::Fixed(cost) => cost,
            Cost::Bytes => 1,
            Cost::From(label) => self.args.cost_for(label)?,
        });
        Ok(())
    }

    fn key(
        &self,
        policy: &Policy,
        resolved: &Resolved,
        space: &Keyspace,
        exact: &ExactKeys,
        addresses: &AddressRules,
    ) -> Result<Key> {
        let session = self.cx.filter(|_| policy.counts_by_session()).and_then(Context::session);
        let mut answered = resolved.keys.iter();
        let mut parts = SmallVec::<[Part<'_>; 4]>::new();
        for (position, key) in policy.keys().iter().enumerate() {
            let part = match *key {
                KeyBy::Global => continue,
                KeyBy::Ip => None,
                KeyBy::Connection => {
                    let connection = self.cx.map(Context::connection).filter(|connection| connection.is_persistent());
                    connection.map(|connection| Part::Connection(connection.id().0))
                }
                KeyBy::Header(name) => {
                    let value = self.caller.and_then(|caller| caller.headers().get(name));
                    value.filter(|value| !value.is_empty()).map(|value| Part::Bytes("header", value.as_bytes()))
                }
                KeyBy::User => {
                    let user = self.user.or(session.as_ref().map(|session| session.user()));
                    user.map(|user| Part::Bytes("user", user.as_bytes()))
                }
                KeyBy::Session => session.as_ref().map(|session| Part::Bytes("session", session.key())),
                KeyBy::With(_) => {
                    answered.next().and_then(Option::as_ref).map(|value| Part::Bytes("with", value.as_bytes()))
                }
                KeyBy::WithArgs(label) => {
                    let value = answered.next().ok_or_else(|| not_given(label))?;
                    value.as_ref().map(|value| Part::Bytes("with", value.as_bytes()))
                }
                KeyBy::Arg(label) => {
                    Some(Part::Bytes("arg", self.args.key_for(label, exact.contains(position))?.as_bytes()))
                }
            };
            parts.push(part.map_or_else(|| self.address(addresses), Ok)?);
        }
        Ok(space.key(&parts))
    }

    #[inline(always)]
    fn address(&self, addresses: &AddressRules) -> Result<Part<'a>> {
        let caller = self.caller.ok_or_else(|| Error::internal("the subject lacks what this limit counts by"))?;
        Ok(match caller.address() {
            Some(address) => Part::Address(addresses.group(address)),
            None => Part::Bytes("name", caller.name().unwrap_or_default().as_bytes()),
        })
    }

    pub(super) fn user(&self) -> Option<String> {
        self.user.map(str::to_owned).or_else(|| Some(self.cx?.session()?.user().to_owned()))
    }
}

impl AddressRules {
    pub(super) fn new(ipv6_prefix: u8, allowed: &[String], mistakes: &mut Vec<String>) -> Self {
        if !(1..=128).contains(&ipv6_prefix) {
            mistakes.push(format!("`ipv6_prefix` must be from 1 to 128, not {ipv6_prefix}"));
        }
        let mut networks = Vec::new();
        for entry in allowed {
            match network::parse(entry).ok() {
                Some(network) => networks.push(network),
                None => mistakes.push(format!("{entry:?} in the allow list is neither an address nor a CIDR network")),
            }
        }
        let mut allowed = IpNet::aggregate(&networks);
        allowed.sort_unstable_by_key(IpNet::network);
        Self { ipv6_mask: !u128::MAX.unbounded_shr(ipv6_prefix.into()), allowed }
    }

    /// Whether the caller's whole address is on the allow list.
    #[inline]
    pub(super) fn allows(&self, caller: &Caller) -> bool {
        !self.allowed.is_empty()
            && caller.address().map(|address| address.to_canonical()).is_some_and(|address| {
                let from_below = self.allowed.partition_point(|network| network.network() <= address);
                self.allowed[..from_below].last().is_some_and(|network| network.contains(&address))
            })
    }

    /// The address or network that `address` is counted as.
    pub(super) fn show(&self, address: IpAddr) -> String {
        match self.group(address) {
            IpAddr::V6(network) if self.ipv6_mask != u128::MAX => format!("{network}/{}", self.ipv6_mask.count_ones()),
            address => address.to_string(),
        }
    }

    /// One subscriber holds a whole IPv6 prefix, so the prefix is what counts.
    #[inline]
    fn group(&self, address: IpAddr) -> IpAddr {
        match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & self.ipv6_mask).into(),
            address => address,
        }
    }
}
