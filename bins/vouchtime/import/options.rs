//! Every option of ptp4l 4.4, with its default and what becomes of it here.

/// What becomes of an option that does not have its default.
#[derive(Clone, Copy)]
pub(super) enum Fate {
    /// `translate` turns it into keys, unless it is idle in this configuration.
    Translated,
    /// A comment with this reason.
    Tuning(&'static str),
    /// An error with this reason.
    Missing(&'static str),
}

use Fate::{Missing, Translated, Tuning};

/// Options are written `name=default`, and one that a port's section may have ends in `*`.
#[rustfmt::skip]
const OPTIONS: [(Fate, &str); 26] = [
    (Translated, "clientOnly=0 gmCapable=1 clock_type=OC serverOnly=0* domainNumber=0 priority1=128 priority2=128 \
        dataset_comparison=ieee1588 G.8275.defaultDS.localPriority=128 G.8275.portDS.localPriority=128* maxStepsRemoved=255 \
        transportSpecific=0* follow_up_info=0* path_trace_enabled=0* neighborPropDelayThresh=20000000* \
        network_transport=UDPv4* delay_mechanism=E2E* ptp_dst_mac=01:1B:19:00:00:00* udp_ttl=1* dscp_event=0 dscp_general=0 \
        logAnnounceInterval=1* logSyncInterval=0* logMinDelayReqInterval=0* logMinPdelayReqInterval=0* \
        hybrid_e2e=0* unicast_listen=0* inhibit_multicast_service=0* unicast_master_table=0* unicast_req_duration=3600* \
        delayAsymmetry=0* ingressLatency=0* egressLatency=0* time_stamping=hardware free_running=0 clock_servo=pi \
        refclock_sock_address=/var/run/refclock.ptp.sock first_step_threshold=0.00002 clock_class_threshold=248 \
        utc_offset=37 leapfile= uds_address= uds_ro_address= sa_file= spp=-1* active_key_id=0* \
        power_profile.version=none* power_profile.grandmasterID=0*"),
    (Tuning("our servo and its filters tune themselves"), "pi_integral_const=0 pi_integral_exponent=0.4 \
        pi_integral_norm_max=0.3 pi_integral_scale=0 pi_proportional_const=0 pi_proportional_exponent=-0.3 \
        pi_proportional_norm_max=0.7 pi_proportional_scale=0 max_frequency=900000000 sanity_freq_limit=200000000 \
        servo_num_offset_values=10 servo_offset_threshold=0 step_window=0 write_phase_mode=0 freq_est_interval=1* \
        delay_filter=moving_median* delay_filter_length=10* tsproc_mode=filter* initial_delay=0 delay_request_variability=1*"),
    (Tuning("once locked, we step only a clock that is wrong by more than security.max-error"), "step_threshold=0"),
    (Tuning("our timeouts are fixed: three intervals for an Announce, and half a second for a timestamp"), "announceReceiptTimeout=3* syncReceiptTimeout=0* \
        delay_response_timeout=0* allowedLostResponses=3* fault_reset_interval=4* fault_badpeernet_interval=16* \
        tx_timestamp_timeout=10 min_neighbor_prop_delay=-20000000*"),
    (Tuning("we log to standard error, or with --json to standard output, and send alarms to syslog"),
        "logging_level=6 message_tag= summary_interval=0 use_syslog=1 verbose=0"),
    (Tuning("we pair each Sync with its Follow_Up by our own checks"), "assume_two_step=0 check_fup_sync=0"),
    (Tuning("we keep all the ports' hardware clocks in step ourselves, so stop phc2sys"), "boundary_clock_jbod=0*"),
    (Tuning("we choose the NIC's filter ourselves, and leave the socket's priority alone"), "hwts_filter=normal socket_priority=0"),
    (Tuning("the kernel always makes our leap seconds"), "kernel_leap=1"),
    (Tuning("we send minorVersionPTP 0, or 1 with the AUTHENTICATION TLV"), "ptp_minor_version=1"),
    (Tuning("our transparent clock follows the spanning tree of the Linux bridge that its ports are in, and has none of its own"), "tc_spanning_tree=0"),
    (Tuning("we describe ourselves in CLOCK_DESCRIPTION"),
        "productDescription=;; revisionData=;; manufacturerIdentity=00:00:00 userDescription= profileIdentity=00:00:00:00:00:00*"),
    (Tuning("our socket is for the daemon's user and group"), "uds_file_mode=0660* uds_ro_file_mode=0666*"),
    (Tuning("the daemon stays the user that starts it, and gives up its privileges"), "user="),
    (Tuning("it serves only an option that we lack"), "ntpshm_segment=0 operLogSyncInterval=0* operLogPdelayReqInterval=0* \
        cmlds.client_address=* cmlds.server_address=* cmlds.domainNumber=0* cmlds.majorSdoId=2* cmlds.port=0*"),
    (Missing("a grandmaster of ours states only what its grandmaster.source has earned"), "clockClass=248 clockAccuracy=0xFE \
        offsetScaledLogVariance=0xFFFF timeSource=0xA0 power_profile.2011.grandmasterTimeInaccuracy=-1* \
        power_profile.2011.networkTimeInaccuracy=-1* power_profile.2017.totalTimeInaccuracy=-1*"),
    (Missing("our clocks always announce themselves, measure their links and hold an election"),
        "BMCA=ptp* asCapable=auto* inhibit_announce=0* inhibit_delay_req=0* ignore_source_id=0*"),
    (Missing("we neither ask for another rate of messages nor grant one, except by unicast negotiation"), "msg_interval_request=0*"),
    (Missing("we take only messages with the majorSdoId of our profile"), "ignore_transport_specific=0*"),
    (Missing("a plain clock's identity comes from the address of its first port"), "clockIdentity=000000.0000.000000"),
    (Missing("a port has the hardware clock that its driver names"), "phc_index=-1*"),
    (Missing("we send to IEEE 1588's own groups"), "p2p_dst_mac=01:80:C2:00:00:0E* ptp_dst_ipv4=224.0.1.129* p2p_dst_ipv4=224.0.0.107* \
        ptp_dst_ipv6=FF0E:0:0:0:0:0:0:181* p2p_dst_ipv6=FF02:0:0:0:0:0:0:6B* udp6_scope=0x0E*"),
    (Missing("we take one-step Syncs, and send only two-step ones"), "twoStepFlag=1"),
    (Missing("we do not send that TLV"), "net_sync_monitor=0* interface_rate_tlv=0*"),
    (Missing("--json prints every sample instead"), "slave_event_monitor="),
    (Missing("with an sa-file we take only authenticated messages"), "allow_unauth=0*"),
];

pub(super) struct Known {
    pub(super) fate: Fate,
    pub(super) default: &'static str,
    pub(super) is_for_ports: bool,
}

pub(super) fn known(option: &str) -> Option<Known> {
    if option.starts_with("ts2phc.") {
        let fate =
            Missing("it is for ts2phc, whose job grandmaster.source = \"pps\" and [pps-output] do");
        return Some(Known { fate, default: "", is_for_ports: true });
    }
    OPTIONS.iter().find_map(|(fate, list)| {
        let rest =
            list.split_whitespace().find_map(|own| own.strip_prefix(option)?.strip_prefix('='))?;
        Some(Known {
            fate: *fate,
            default: rest.trim_end_matches('*'),
            is_for_ports: rest.ends_with('*'),
        })
    })
}

/// The option that is spelled almost like this.
pub(super) fn nearest(option: &str) -> Option<&'static str> {
    let names = OPTIONS
        .iter()
        .flat_map(|own| own.1.split_whitespace())
        .filter_map(|own| own.split('=').next());
    let distance = |name: &&str| strsim::osa_distance(&name.to_lowercase(), &option.to_lowercase());
    names
        .filter(|name| name.len().abs_diff(option.len()) <= 2 && distance(name) <= 2)
        .min_by_key(distance)
}

/// A whole number as C reads one: `0x` begins a hexadecimal one, and `0` an octal one.
pub(super) fn integer(text: &str) -> Option<i64> {
    let (sign, digits) =
        text.strip_prefix('-').map_or((1, text.trim_start_matches('+')), |rest| (-1, rest));
    let lower = digits.to_ascii_lowercase();
    let (digits, radix) = match lower.strip_prefix("0x") {
        Some(rest) => (rest, 16),
        None => (&*lower, if lower.starts_with('0') { 8 } else { 10 }),
    };
    u32::from_str_radix(digits, radix).ok().map(|own| sign * i64::from(own))
}

/// Whether ptp4l takes two values for the same.
pub(super) fn are_alike(a: &str, b: &str) -> bool {
    let number = |text: &str| integer(text).map(|own| own as f64).or(text.parse().ok());
    a.eq_ignore_ascii_case(b) || number(a).is_some() && number(a) == number(b)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_as_c_reads_them() {
        let read = ["0", "-3", "+7", "0xFE", "010", "08", "1.5", "--1", ""].map(integer);
        assert_eq!(read, [Some(0), Some(-3), Some(7), Some(254), Some(8), None, None, None, None]);
        assert!(are_alike("0.0", "0") && are_alike("254", "0xfe") && !are_alike("a", "b"));
    }
}
