//! Cookies, by which a node knows without any memory that an address can receive.

use std::net::SocketAddr;

use hmac::{Hmac, KeyInit, Mac};
use rand::CryptoRng;
use sha2::Sha256;
use vouchtime_wire::record::Cookie;

use crate::keys;

/// It exists only in memory.
pub struct CookieKey(Hmac<Sha256>);

impl CookieKey {
    /// A new one, under which no earlier cookie is good.
    pub fn generate(rng: &mut impl CryptoRng) -> Self {
        Self(Hmac::new_from_slice(&keys::random_seed(rng)[..]).expect("HMAC takes any key"))
    }

    /// The cookie for an address in one period of time.
    pub fn cookie(&self, address: SocketAddr, period: u64) -> Cookie {
        let tag = self.mac(address, period).finalize().into_bytes();
        Cookie { value: std::array::from_fn(|index| tag[index]) }
    }

    /// Whether that is what `cookie` is.
    pub fn made(&self, cookie: Cookie, address: SocketAddr, period: u64) -> bool {
        self.mac(address, period).verify_truncated_left(&cookie.value).is_ok()
    }

    fn mac(&self, address: SocketAddr, period: u64) -> Hmac<Sha256> {
        self.0.clone().chain_update(period.to_be_bytes()).chain_update(address.to_string())
    }
}
