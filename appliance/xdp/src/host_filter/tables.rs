//! Installs a port's two tables, keeps them current, and removes them.

use std::io;

use ipnet::IpNet;
use picket_netdev::Address;
use picket_netdev::nftables::{Listing, Nftables, Table};

use super::rules::{DROP_PROTOCOLS, HostService, MAX_SUBNETS, PortRules};
use crate::Error;
use crate::error::Context;

/// Both tables run before those at the usual priority of 0. The order changes no verdict, since a
/// packet must pass every table.
const LIVE_PRIORITY: i32 = -11;
const PERSISTENT_PRIORITY: i32 = -10;

type Drops = [u64; DROP_PROTOCOLS.len()];

pub struct HostFilter {
    services: Vec<HostService>,
    /// What the live table holds.
    installed: Option<PortRules>,
    /// The persistent table, as the kernel listed it just after it was installed.
    expected: Option<Listing>,
    /// The counts of the live tables that were replaced.
    earlier_drops: Drops,
}

impl HostFilter {
    pub fn new(services: Vec<HostService>) -> Self {
        Self {
            services,
            installed: None,
            expected: None,
            earlier_drops: Drops::default(),
        }
    }

    /// Makes both tables match the arguments. Returns whether someone else had
    /// removed or changed the persistent table.
    pub fn install(
        &mut self,
        nftables: &mut Nftables,
        name: &str,
        addresses: &[Address],
        forwards_to: &[String],
    ) -> Result<bool, Error> {
        let rules = PortRules {
            interface: name.into(),
            subnets: subnets(addresses),
            services: self.services.clone(),
            forwards_to: forwards_to.into(),
        };
        with_cause(self.apply(nftables, rules), name)
    }

    fn apply(&mut self, nftables: &mut Nftables, rules: PortRules) -> io::Result<bool> {
        if self.installed.as_ref() != Some(&rules) {
            let drops = self.drops(nftables)?;
            nftables.replace(&live_table(&rules))?;
            (self.earlier_drops, self.expected) = (drops, None);
            let old = self.installed.replace(rules.clone());
            if let Some(renamed) = old.filter(|old| old.interface != rules.interface) {
                nftables.delete(&live_name(&renamed.interface))?;
                nftables.delete(&persistent_name(&renamed.interface))?;
            }
        }
        let was_installed = self.expected.is_some();
        if was_installed && nftables.list(&persistent_name(&rules.interface))? == self.expected {
            return Ok(false);
        }
        let table = persistent_table(&rules);
        nftables.replace(&table)?;
        // If someone has emptied it again already, the next call installs it again.
        let count = table
            .chains
            .iter()
            .map(|chain| chain.rules.len())
            .sum::<usize>();
        self.expected = nftables
            .list(&table.name)?
            .filter(|found| found.rule_count() == count);
        Ok(was_installed)
    }

    /// The packets dropped since the first installation, for each of [`DROP_PROTOCOLS`].
    pub fn drops(&self, nftables: &mut Nftables) -> io::Result<Drops> {
        let mut drops = self.earlier_drops;
        if let Some(rules) = &self.installed
            && let Some(table) = nftables.list(&live_name(&rules.interface))?
        {
            for (sum, count) in drops.iter_mut().zip(table.counters()) {
                *sum += count;
            }
        }
        Ok(drops)
    }
}

/// Checks that the kernel accepts the rules. It changes nothing. `port` is for the error message.
pub fn check_kernel(nftables: &mut Nftables, port: &str) -> Result<(), Error> {
    let rules = PortRules {
        // No interface can have this name.
        interface: "/".into(),
        ..PortRules::default()
    };
    with_cause(nftables.check(&live_table(&rules)), port)
}

/// Installs the persistent table for an interface that does not exist, and so has no lock.
pub fn install_by_name(
    nftables: &mut Nftables,
    name: &str,
    services: Vec<HostService>,
) -> Result<(), Error> {
    let rules = PortRules {
        interface: name.into(),
        services,
        ..PortRules::default()
    };
    with_cause(nftables.replace(&persistent_table(&rules)), name)
}

/// Whether an earlier picket left a table for the interface `name`.
pub fn exists(nftables: &mut Nftables, name: &str) -> bool {
    matches!(nftables.list(&persistent_name(name)), Ok(Some(_)))
}

/// Removes the table that an earlier picket left for the interface `name`, if there is one.
pub fn remove(nftables: &mut Nftables, name: &str) -> Result<(), Error> {
    let table = persistent_name(name);
    (nftables.delete(&table)).doing_with(
        "CAP_NET_ADMIN",
        format!("remove the nftables table {table}"),
    )
}

/// The subnets that can hold a neighbour. The rules cover IPv6's link-local one on every port.
fn subnets(addresses: &[Address]) -> Vec<IpNet> {
    let has_neighbours = |one: &&Address| {
        one.subnet != IpNet::from(one.address) && (one.is_global || one.address.is_ipv4())
    };
    let mut subnets = Vec::from_iter(
        addresses
            .iter()
            .filter(has_neighbours)
            .map(|one| one.subnet),
    );
    subnets.sort_unstable();
    subnets.dedup();
    subnets.truncate(MAX_SUBNETS);
    subnets
}

fn live_name(interface: &str) -> String {
    format!("picket-live-{interface}")
}

fn persistent_name(interface: &str) -> String {
    format!("picket-host-{interface}")
}

fn live_table(rules: &PortRules) -> Table {
    Table {
        name: live_name(&rules.interface),
        is_owned: true,
        comment: "closes the host to a routed port while picket runs".into(),
        chains: rules.chains(LIVE_PRIORITY, true),
    }
}

/// It has no counters, so its listing changes only when someone changes the table.
fn persistent_table(rules: &PortRules) -> Table {
    Table {
        name: persistent_name(&rules.interface),
        is_owned: false,
        comment: "closes the host to a routed port until picket detach".into(),
        chains: rules.chains(PERSISTENT_PRIORITY, false),
    }
}

fn with_cause<T>(result: io::Result<T>, port: &str) -> Result<T, Error> {
    result.doing_with(
        "CAP_NET_ADMIN",
        format!(
            "close the box's own services to {port} with nftables (CONFIG_NF_TABLES_INET and \
             CONFIG_NFT_CT, modules nf_tables, nft_ct and nf_conntrack, and in audit mode nft_fib_inet)"
        ),
    )
}
