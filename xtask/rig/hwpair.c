// SPDX-License-Identifier: MIT
/* Pairs of Ethernet ports, p0-p1, p2-p3 and so on, each with a clock on an oscillator of its own,
 * and a GNSS receiver whose pulse reaches the pin of p0.
 *
 * A port is one of three kinds:
 *   c  the registers of a BCM54210E behind an MDIO bus, for Linux's own bcm-phy-ptp.c to drive
 *   p  a model of macb_ptp.c: its clock exists only while it is up, and it has no pins
 *   m  a model of igb: one transmit timestamp at a time, a VLAN filter, and both edges of a pulse
 *
 * /proc/hwpair has the truth, as lines of "KIND CLOCK RAW VALUE" (see note()). It takes "PAIR 0|1"
 * to pull or plug a cable. */
#include <linux/etherdevice.h>
#include <linux/ethtool.h>
#include <linux/if_vlan.h>
#include <linux/module.h>
#include <linux/net_tstamp.h>
#include <linux/phy.h>
#include <linux/platform_device.h>
#include <linux/proc_fs.h>
#include <linux/ptp_classify.h>
#include <linux/ptp_clock_kernel.h>
#include <linux/seq_file.h>
#include <linux/unaligned.h>
#include <linux/vmalloc.h>

#define PORTS 6
#define CABLE_NS 500
#define TICK_NS 8
#define FIFO 16
#define NOTES 65536
#define GNSS PORTS
#define SYSTEM (PORTS + 1)
#define TAI_NS (37 * NSEC_PER_SEC)
#define Q 48 /* binary places of rates and times */

#define SETTING(name, value) static int name = value; module_param(name, int, 0644)

static char *kinds = "mmmmmm";
module_param(kinds, charp, 0);
static const int ppm[PORTS + 1] = { 21, -17, 9, -33, 40, -5, 3 };
SETTING(mdio_us, 30);     /* one access to a PHY's register */
SETTING(late_us, 100);    /* how late a transmit timestamp is handed over */
SETTING(overwrite, 1);    /* a PHY writes its time into the event messages that it sends */
SETTING(old_udp, 0);      /* UDP numbers no hardware timestamp, as kernels before 2024 do not */
SETTING(gnss_ms, 30);     /* how far the receiver is ahead of the system clock at the start */
SETTING(pulses, 1);       /* whether it sends any */
SETTING(pulse_ns, 0);     /* the delay of their cable */
SETTING(strays, 0);       /* whether there is a further edge every third second */
/* Each of these has a bit for each port. */
SETTING(rx_missing, 0);   /* it takes no receive timestamps */
SETTING(rx_foreign, 0);   /* they are from another clock */
SETTING(tx_missing, 0);   /* it takes no transmit timestamps */
SETTING(minor_1, 0);      /* what it sends has minorVersionPTP 1, as that of ptp4l 4 has */

struct capture { s64 ns, ready; u16 sequence, type; };
struct port {
	struct net_device *dev;
	struct port *peer;
	int index;
	char kind;
	bool plugged, up;
	s64 since, drift, frequency;
	__int128 time;
	s64 syncs[FIFO]; /* when the last Syncs left, by sequenceId */
	s64 next_pulse;  /* on its own clock, or 0 */
	/* mac and pi5 */
	struct ptp_pin_desc pin;
	bool captures;
	DECLARE_BITMAP(vlans, VLAN_N_VID);
	struct ptp_clock_info info;
	struct ptp_clock *phc;
	struct kernel_hwtstamp_config config;
	struct sk_buff_head stamped;
	struct hrtimer timer;
	/* cm4 */
	struct phy_device *phy;
	u16 mii[32], exp[0x1000];
	struct capture fifo[FIFO];
	unsigned int head, tail;
	bool holds_pulse;
};
static struct port gnss = { .index = GNSS }, *ports[PORTS + 1] = { [GNSS] = &gnss };
static DEFINE_SPINLOCK(lock);

static struct note { char kind, clock; s64 raw, value; } *notes;
static atomic_t note_count;

/* c: the clock read VALUE. It is a straight line between two of these.
 * a: a Sync arrived.  s: one left.  f: the Follow_Up of the one that left at RAW said VALUE.
 * r: a PHY's clock was read.  l: that cost a pulse.  o: a pulse was put out. */
static void note(char kind, int clock, s64 raw, s64 value)
{
	int place = atomic_inc_return(&note_count) - 1;

	if (!WARN_ON_ONCE(place >= NOTES))
		notes[place] = (struct note){ kind, clock, raw, value };
}

static bool has(struct port *p, int mask) { return mask & BIT(p->index); }

static __int128 exact(struct port *p, s64 raw)
{
	s64 rate = p->drift + p->frequency + (s64)((__int128)p->drift * p->frequency >> Q);

	return p->time + (__int128)(raw - p->since) * ((1LL << Q) + rate);
}

static s64 stamp(struct port *p, s64 raw)
{
	guard(spinlock_irqsave)(&lock);
	return (s64)(exact(p, raw) >> Q) & -TICK_NS;
}

/* When a clock read `ns`, if that is near the present. */
static s64 when(struct port *p, s64 ns)
{
	s64 raw = ktime_get_raw_ns();

	for (int i = 0; i < 3; i++)
		raw += ns - (s64)(exact(p, raw) >> Q);
	return raw;
}

/* Notes the pulse that a port has put out since the last call, if any. A PHY's is armed each time. */
static void note_pulse(struct port *p, s64 raw)
{
	if (!p->next_pulse || exact(p, raw) >> Q < p->next_pulse)
		return;
	note('o', p->index, when(p, p->next_pulse), p->next_pulse);
	p->next_pulse = p->kind == 'c' ? 0 : p->next_pulse + NSEC_PER_SEC;
}

static void arm(struct port *p, s64 ns)
{
	guard(spinlock_irqsave)(&lock);
	note_pulse(p, ktime_get_raw_ns());
	p->next_pulse = ns;
}

static void change(struct port *p, bool set, s64 ns, s64 frequency)
{
	guard(spinlock_irqsave)(&lock);
	s64 raw = ktime_get_raw_ns();

	note_pulse(p, raw);
	note('c', p->index, raw - 1, exact(p, raw - 1) >> Q);
	p->time = (set ? 0 : exact(p, raw)) + ((__int128)ns << Q);
	p->since = raw;
	p->frequency = frequency;
	note('c', p->index, raw, p->time >> Q);
	if (p->next_pulse && (set || ns))
		p->next_pulse = roundup((s64)(p->time >> Q), NSEC_PER_SEC);
}

/* Unlike udelay(), this is quick to emulate. */
static void spin(int ns)
{
	for (u64 end = ktime_get_raw_fast_ns() + ns; ktime_get_raw_fast_ns() < end;)
		for (int i = 0; i < ns / 32; i++)
			barrier();
}

static bool linked(struct port *p) { return p->plugged && p->up && p->peer->up; }

static void relink(struct port *p)
{
	for (int i = 0; i < 2; i++, p = p->peer)
		if (p->kind != 'c')
			linked(p) ? netif_carrier_on(p->dev) : netif_carrier_off(p->dev);
}

/* A MAC's clock. */
#define OF(i) container_of(i, struct port, info)
static int phc_get(struct ptp_clock_info *i, struct timespec64 *ts, struct ptp_system_timestamp *sts)
{
	s64 ns;

	ptp_read_system_prets(sts);
	spin(400);
	ns = stamp(OF(i), ktime_get_raw_ns());
	spin(400);
	ptp_read_system_postts(sts);
	*ts = ns_to_timespec64(ns);
	return 0;
}
static int phc_set(struct ptp_clock_info *i, const struct timespec64 *ts)
{
	change(OF(i), true, timespec64_to_ns(ts), OF(i)->frequency);
	return 0;
}
static int phc_step(struct ptp_clock_info *i, s64 by)
{
	/* Beyond a second, macb reads the clock and sets it, and loses the time between. */
	change(OF(i), false, by - (OF(i)->kind == 'p' && abs(by) >= 1 << 30 ? 4000 : 0), OF(i)->frequency);
	return 0;
}
static int phc_slew(struct ptp_clock_info *i, long scaled_ppm)
{
	change(OF(i), false, 0, scaled_ppm * (1LL << 26) / 15625);
	return 0;
}
static int phc_pin(struct ptp_clock_info *i, unsigned int pin, enum ptp_pin_function use, unsigned int channel)
{
	return 0;
}
static int phc_enable(struct ptp_clock_info *i, struct ptp_clock_request *request, int on)
{
	struct port *p = OF(i);

	if (request->type == PTP_CLK_REQ_EXTTS && (!on || p->pin.func == PTP_PF_EXTTS))
		p->captures = on;
	else if (request->type == PTP_CLK_REQ_PEROUT && (!on || p->pin.func == PTP_PF_PEROUT))
		arm(p, on ? ktime_set(request->perout.start.sec, request->perout.start.nsec) : 0);
	else
		return -EBUSY;
	return 0;
}
static void phc_add(struct port *p)
{
	p->info = (struct ptp_clock_info){ .owner = THIS_MODULE, .name = "hwpair", .max_adj = 64000000,
		.gettimex64 = phc_get, .settime64 = phc_set, .adjtime = phc_step, .adjfine = phc_slew };
	if (p->kind == 'm') {
		p->info.n_pins = p->info.n_ext_ts = p->info.n_per_out = 1;
		p->info.pin_config = &p->pin, p->info.verify = phc_pin, p->info.enable = phc_enable;
	}
	change(p, true, ktime_get_real_ns(), 0);
	p->phc = ptp_clock_register(&p->info, &p->dev->dev);
}

/* A BCM54210E, as far as Linux's driver uses it. */
enum { SLICE = 0x810, TIME_CODE = 0x854, LOAD = 0x85d, STATUS = 0x85f, NCO = 0x873, PULSE_AT = 0x87c,
	NSE = 0x87f, TS_READ = 0x885, HEARTBEAT = 0x886, HB_READ = 0x88e };

/* The pin and a reading of the clock share one register. */
static void latch(struct port *p, s64 raw, bool is_pulse)
{
	struct timespec64 t = ns_to_timespec64(stamp(p, raw));
	u16 *r = p->exp;

	if (p->holds_pulse && !is_pulse)
		note('l', p->index, raw, 0);
	r[HEARTBEAT] = t.tv_nsec, r[HEARTBEAT + 1] = t.tv_nsec >> 16;
	r[HEARTBEAT + 2] = t.tv_sec, r[0x8ec] = t.tv_sec >> 16;
	r[STATUS] |= 1, p->holds_pulse = is_pulse;
}

static void framesync(struct port *p, u16 control)
{
	s64 raw = ktime_get_raw_ns();
	u16 *r = p->exp;

	if (control & BIT(13))
		note('r', p->index, raw, 0);
	if (!linked(p))
		return; /* Its clock is reported not to answer without a link. */
	if (control & BIT(13))
		latch(p, raw, false);
	if (control & BIT(0) && r[LOAD] & BIT(9)) {
		u64 low = r[PULSE_AT] | (u64)r[PULSE_AT + 1] << 16 | (u64)r[PULSE_AT + 2] << 32;

		arm(p, stamp(p, raw) + ((low - stamp(p, raw)) & GENMASK_ULL(47, 0)));
	}
	if (control & BIT(12) && r[LOAD] & BIT(10)) {
		u16 *t = r + TIME_CODE;

		change(p, true, ktime_set(t[2] | (u32)t[3] << 16, t[0] | t[1] << 16), p->frequency);
		r[LOAD] = 0;
	}
	if (r[LOAD] & BIT(6))
		change(p, false, 0, ((s64)(r[NCO] | (u32)r[NCO + 1] << 16) - (1LL << 31)) << (Q - 31));
}

static int mdio_read(struct mii_bus *bus, int address, int reg)
{
	struct port *p = bus->priv;
	struct capture *c = &p->fifo[p->tail % FIFO];
	struct timespec64 t = ns_to_timespec64(c->ns);
	u16 selected = p->mii[0x17] & 0xfff;

	spin(mdio_us * 1000);
	switch (reg) {
	case MII_BMSR: return 0x7949 | (linked(p) ? BMSR_LSTATUS | BMSR_ANEGCOMPLETE : 0);
	case MII_PHYSID1: return 0x600d;
	case MII_PHYSID2: return 0x84a2;
	case MII_LPA: return 0x41e1;
	case MII_STAT1000: return 0x3800;
	case MII_ESTATUS: return 0x3000;
	case MII_MMD_DATA: return 0;
	case 0x15: break;
	default: return p->mii[reg];
	}
	switch (selected) {
	case STATUS: return p->exp[STATUS] | (p->head != p->tail && ktime_get_raw_ns() >= c->ready) << 1;
	case 0x889: return t.tv_nsec & 0xffff;
	case 0x88a: return t.tv_nsec >> 16;
	case 0x88b: return t.tv_sec & 0xffff;
	case 0x8c4: return t.tv_sec >> 16 & 0xffff;
	case 0x88c: return c->sequence;
	case 0x88d: return c->type << 12 | BIT(11);
	default: return p->exp[selected];
	}
}

static int mdio_write(struct mii_bus *bus, int address, int reg, u16 value)
{
	struct port *p = bus->priv;
	u16 selected = p->mii[0x17] & 0xfff;

	spin(mdio_us * 1000);
	p->mii[reg] = reg == MII_BMCR ? value & ~(BMCR_RESET | BMCR_ANRESTART) : value;
	if (reg != 0x15)
		return 0;
	p->exp[selected] = value;
	if (selected == NSE && value & BIT(5))
		framesync(p, value);
	if (selected == NSE && !(value & BIT(0)))
		arm(p, 0);
	if (selected == HB_READ && value & BIT(11))
		p->exp[STATUS] = p->holds_pulse = 0;
	if (selected == TS_READ && value & BIT(1) && p->head != p->tail)
		p->tail++;
	return 0;
}

/* Where the header of a PTP message starts in a frame, or 0. */
static int message_at(const u8 *frame, int length)
{
	int at = ETH_HLEN, type = frame[12] << 8 | frame[13];

	if (type == ETH_P_8021Q)
		type = frame[16] << 8 | frame[17], at += VLAN_HLEN;
	if (type == ETH_P_IP || type == ETH_P_IPV6) {
		int protocol = frame[at + (type == ETH_P_IP ? 9 : 6)];

		at += (type == ETH_P_IP ? 20 : 40) + 8;
		if (at > length || protocol != IPPROTO_UDP || !in_range(get_unaligned_be16(frame + at - 6), 319, 2))
			return 0;
	} else if (type != ETH_P_1588) {
		return 0;
	}
	return at + 44 <= length ? at : 0;
}

static void note_message(struct port *p, const u8 *message, s64 raw)
{
	s64 *left = &p->syncs[message[31] % FIFO];

	if ((message[0] & 15) == 0) {
		*left = raw;
		note('s', p->index, raw, 0);
		note('a', p->peer->index, raw + CABLE_NS, 0);
	} else if ((message[0] & 15) == 8) {
		note('f', p->index, *left, ((s64)get_unaligned_be64(message + 8) >> 16) +
			ktime_set(get_unaligned_be32(message + 36), get_unaligned_be32(message + 40)));
	}
}

/* igb and e1000e drop a VLAN that nobody has registered, unless they are promiscuous. */
static bool filters(struct port *p, const u8 *frame)
{
	int id = get_unaligned_be16(frame + 12) == ETH_P_8021Q ? get_unaligned_be16(frame + 14) & VLAN_VID_MASK : 0;

	return p->kind == 'm' && id && !test_bit(id, p->vlans) && !(p->dev->flags & IFF_PROMISC);
}

static s64 receive_stamp(struct port *p, s64 raw)
{
	return has(p, rx_missing) ? 0 : stamp(p, raw + CABLE_NS) + (has(p, rx_foreign) ? 300 * NSEC_PER_MSEC : 0);
}

static void put_time(u8 *to, s64 ns)
{
	struct timespec64 t = ns_to_timespec64(ns);
	__be32 words[2] = { htonl(t.tv_sec), htonl(t.tv_nsec) };

	memcpy(to, words, 8);
}

static enum hrtimer_restart hand_over(struct hrtimer *timer)
{
	struct port *p = container_of(timer, struct port, timer);
	struct sk_buff *skb;

	while ((skb = skb_dequeue(&p->stamped))) {
		struct skb_shared_hwtstamps at = { .hwtstamp = *(s64 *)skb->cb };

		skb_tstamp_tx(skb, &at);
		dev_consume_skb_any(skb);
	}
	return HRTIMER_NORESTART;
}

static netdev_tx_t transmit(struct sk_buff *skb, struct net_device *dev)
{
	struct port *p = netdev_priv(dev), *to = p->peer;
	int length = max_t(int, skb->len, ETH_ZLEN), at;
	struct sk_buff *copy = linked(p) ? netdev_alloc_skb_ip_align(to->dev, length + 64) : NULL;
	bool asked = p->kind != 'c' && p->config.tx_type == HWTSTAMP_TX_ON && !has(p, tx_missing) &&
		skb_shinfo(skb)->tx_flags & SKBTX_HW_TSTAMP;
	bool is_event;
	u8 *frame;
	s64 raw;

	if (!copy) {
		dev_kfree_skb_any(skb);
		return NETDEV_TX_OK;
	}
	frame = skb_put_zero(copy, length);
	skb_copy_bits(skb, 0, frame, skb->len);
	at = message_at(frame, length);
	is_event = at && !(frame[at] & 8);
	if (p->kind == 'm' && !skb_queue_empty(&p->stamped))
		asked = false;
	/* A Pi 5 that stamps every frame is reported to lose some. */
	if (p->kind == 'p' && p->config.rx_filter == HWTSTAMP_FILTER_ALL && is_event && frame[at + 31] & 1)
		asked = false;
	if (old_udp && at > VLAN_ETH_HLEN && !(skb_shinfo(skb)->tx_flags & SKBTX_SW_TSTAMP))
		skb_shinfo(skb)->tskey = 0;
	if (asked)
		skb_shinfo(skb)->tx_flags |= SKBTX_IN_PROGRESS;
	skb_tx_timestamp(skb);
	raw = ktime_get_raw_ns();
	if (at)
		note_message(p, frame + at, raw);
	if (asked) {
		*(s64 *)skb->cb = stamp(p, raw);
		skb_queue_tail(&p->stamped, skb);
		if (!hrtimer_is_queued(&p->timer))
			hrtimer_start(&p->timer, late_us * 1000LL, HRTIMER_MODE_REL_SOFT);
	} else {
		dev_consume_skb_any(skb);
	}
	/* A PHY knows minorVersionPTP 0 only. */
	if (is_event && frame[at + 1] == 2 && p->exp[SLICE] & BIT(0)) {
		if (p->head - p->tail < FIFO && !has(p, tx_missing))
			p->fifo[p->head++ % FIFO] = (struct capture){ stamp(p, raw), raw + late_us * 1000LL,
				frame[at + 30] << 8 | frame[at + 31], frame[at] & 15 };
		if (overwrite) {
			frame[at + 34] = frame[at + 35] = 0;
			put_time(frame + at + 36, stamp(p, raw));
		}
	}
	if (at && has(p, minor_1))
		frame[at + 1] = 0x12;
	if (at > VLAN_ETH_HLEN)
		copy->ip_summed = CHECKSUM_UNNECESSARY; /* The PHY would have mended it. */
	if (is_event && frame[at + 1] == 2 && to->exp[SLICE] & BIT(8)) {
		skb_put(copy, 8);
		memmove(frame + at + 42, frame + at + 34, length - at - 34);
		put_time(frame + at + 34, receive_stamp(to, raw));
	}
	if (to->config.rx_filter == HWTSTAMP_FILTER_ALL || (is_event && to->config.rx_filter))
		skb_hwtstamps(copy)->hwtstamp = receive_stamp(to, raw);
	if (filters(to, frame)) {
		dev_kfree_skb_any(copy);
		return NETDEV_TX_OK;
	}
	spin(CABLE_NS);
	copy->protocol = eth_type_trans(copy, to->dev);
	if (!skb_defer_rx_timestamp(copy))
		netif_rx(copy);
	return NETDEV_TX_OK;
}

static void link_changed(struct net_device *dev) {}

static int port_open(struct net_device *dev)
{
	struct port *p = netdev_priv(dev);

	p->up = true;
	if (p->kind == 'c') {
		int error = phy_connect_direct(dev, p->phy, link_changed, PHY_INTERFACE_MODE_RGMII);

		if (error)
			return error;
		phy_start(p->phy);
	}
	if (p->kind == 'p')
		phc_add(p);
	relink(p);
	return 0;
}

static int port_stop(struct net_device *dev)
{
	struct port *p = netdev_priv(dev);

	p->up = false;
	relink(p);
	if (p->kind == 'c')
		phy_disconnect(p->phy);
	if (p->kind == 'p') {
		ptp_clock_unregister(p->phc);
		p->phc = NULL;
	}
	return 0;
}

static int config_get(struct net_device *dev, struct kernel_hwtstamp_config *config)
{
	struct port *p = netdev_priv(dev);

	config->tx_type = p->config.tx_type, config->rx_filter = p->config.rx_filter;
	return 0;
}

static int config_set(struct net_device *dev, struct kernel_hwtstamp_config *config, struct netlink_ext_ack *ack)
{
	struct port *p = netdev_priv(dev);

	if (!netif_running(dev) && p->kind == 'p')
		return -EINVAL;
	if (config->tx_type > HWTSTAMP_TX_ON)
		return -ERANGE;
	if (config->rx_filter > HWTSTAMP_FILTER_ALL)
		config->rx_filter = HWTSTAMP_FILTER_PTP_V2_EVENT;
	p->config.tx_type = config->tx_type, p->config.rx_filter = config->rx_filter;
	return 0;
}

static int abilities(struct net_device *dev, struct kernel_ethtool_ts_info *info)
{
	struct port *p = netdev_priv(dev);

	ethtool_op_get_ts_info(dev, info);
	if (p->kind == 'c')
		return 0;
	info->so_timestamping |= SOF_TIMESTAMPING_TX_HARDWARE | SOF_TIMESTAMPING_RX_HARDWARE |
		SOF_TIMESTAMPING_RAW_HARDWARE;
	info->phc_index = p->phc ? ptp_clock_index(p->phc) : -1;
	info->tx_types = BIT(HWTSTAMP_TX_OFF) | BIT(HWTSTAMP_TX_ON);
	info->rx_filters = BIT(HWTSTAMP_FILTER_NONE) |
		BIT(p->kind == 'p' ? HWTSTAMP_FILTER_ALL : HWTSTAMP_FILTER_PTP_V2_EVENT);
	return 0;
}

static int vlan_add(struct net_device *dev, __be16 protocol, u16 id)
{
	set_bit(id, ((struct port *)netdev_priv(dev))->vlans);
	return 0;
}

static int vlan_remove(struct net_device *dev, __be16 protocol, u16 id)
{
	clear_bit(id, ((struct port *)netdev_priv(dev))->vlans);
	return 0;
}

#define COMMON .ndo_open = port_open, .ndo_stop = port_stop, .ndo_start_xmit = transmit, \
	.ndo_set_mac_address = eth_mac_addr, .ndo_vlan_rx_add_vid = vlan_add, .ndo_vlan_rx_kill_vid = vlan_remove
static const struct net_device_ops mac_ops = { COMMON, .ndo_hwtstamp_get = config_get, .ndo_hwtstamp_set = config_set };
static const struct net_device_ops phy_ops = { COMMON, .ndo_eth_ioctl = phy_do_ioctl_running };
static const struct ethtool_ops tool_ops = { .get_link = ethtool_op_get_link, .get_ts_info = abilities };

/* The edges of each second of the receiver's: the pulse, its end, and a stray one. */
static const s64 edges[] = { 0, 100 * NSEC_PER_MSEC, 633 * NSEC_PER_MSEC };
static struct hrtimer receiver;
static s64 second;
static int edge;

static enum hrtimer_restart pulse(struct hrtimer *timer)
{
	struct port *p = ports[0];
	s64 raw = when(&gnss, second + edges[edge] + pulse_ns);
	bool is_sent = edge == 2 ? strays && second / NSEC_PER_SEC % 3 == 0 : pulses;

	if (is_sent && p->captures) {
		struct ptp_clock_event event = { .type = PTP_CLOCK_EXTTS, .timestamp = stamp(p, raw) };

		ptp_clock_event(p->phc, &event);
	}
	if (is_sent && edge != 1 && p->exp[NSE] & BIT(3) && p->exp[NSE] & BIT(13) && linked(p))
		latch(p, raw, edge == 0);
	edge = (edge + 1) % ARRAY_SIZE(edges);
	second += edge ? 0 : NSEC_PER_SEC;
	/* A little after the edge, whatever is done to the system clock's rate. */
	hrtimer_set_expires(timer, ktime_get() + when(&gnss, second + edges[edge]) - ktime_get_raw_ns() + 300000);
	return HRTIMER_RESTART;
}

static struct timer_list recorder;

static void record(struct timer_list *timer)
{
	guard(spinlock_irqsave)(&lock);
	struct system_time_snapshot now;

	ktime_get_snapshot(&now);
	note('c', SYSTEM, now.raw, now.real + TAI_NS);
	for (int i = 0; i <= GNSS; i++) {
		note_pulse(ports[i], now.raw);
		note('c', i, now.raw, exact(ports[i], now.raw) >> Q);
	}
	mod_timer(timer, jiffies + HZ / 4);
}

static int truth(struct seq_file *file, void *unused)
{
	for (struct note *n = notes; n < notes + min(atomic_read(&note_count), NOTES); n++)
		seq_printf(file, "%c %d %lld %lld\n", n->kind, n->clock, n->raw, n->value);
	return 0;
}

static int truth_open(struct inode *inode, struct file *file) { return single_open_size(file, truth, NULL, NOTES * 48); }

static ssize_t cable(struct file *file, const char __user *from, size_t length, loff_t *position)
{
	char text[3];
	unsigned int i;

	if (length < 3 || copy_from_user(text, from, 3) || (i = 2 * (text[0] - '0')) >= PORTS)
		return -EINVAL;
	ports[i]->plugged = ports[i + 1]->plugged = text[2] == '1';
	relink(ports[i]);
	return length;
}
static const struct proc_ops file_ops = { .proc_open = truth_open, .proc_read = seq_read,
	.proc_write = cable, .proc_release = single_release };

/* A failure leaks: the VM ends with it. */
static int probe(struct platform_device *parent)
{
	int error = 0;

	notes = vmalloc(NOTES * sizeof(*notes));
	if (!notes)
		return -ENOMEM;
	for (int i = 0; i < PORTS; i++) {
		struct net_device *dev = alloc_etherdev(sizeof(struct port));
		struct port *p;

		if (!dev)
			return -ENOMEM;
		p = ports[i] = netdev_priv(dev);
		p->dev = dev, p->index = i, p->kind = kinds[i % strlen(kinds)], p->plugged = true;
		p->drift = ppm[i] * (1LL << Q) / 1000000;
		snprintf(dev->name, IFNAMSIZ, "p%d", i);
		eth_hw_addr_set(dev, (u8[]){ 2, 0, 0, 0, 1, i });
		SET_NETDEV_DEV(dev, &parent->dev);
		dev->netdev_ops = p->kind == 'c' ? &phy_ops : &mac_ops, dev->ethtool_ops = &tool_ops;
		dev->features |= NETIF_F_HW_VLAN_CTAG_FILTER;
		skb_queue_head_init(&p->stamped);
		hrtimer_init(&p->timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_SOFT);
		p->timer.function = hand_over;
		change(p, true, 0, 0);
	}
	for (int i = 0; i < PORTS && !error; i++) {
		struct port *p = ports[i];

		p->peer = ports[i ^ 1];
		if (p->kind == 'c') {
			struct mii_bus *bus = mdiobus_alloc();

			if (!bus)
				return -ENOMEM;
			bus->name = "hwpair", bus->priv = p, bus->parent = &parent->dev, bus->phy_mask = ~2;
			bus->read = mdio_read, bus->write = mdio_write;
			snprintf(bus->id, MII_BUS_ID_SIZE, "hwpair%d", i);
			if (mdiobus_register(bus) || !(p->phy = phy_find_first(bus)))
				return -ENODEV;
		}
		error = register_netdev(p->dev);
		netif_carrier_off(p->dev);
		if (p->kind == 'm')
			phc_add(p);
	}
	gnss.drift = ppm[GNSS] * (1LL << Q) / 1000000;
	change(&gnss, true, ktime_get_real_ns() + TAI_NS + gnss_ms * NSEC_PER_MSEC, 0);
	second = roundup((s64)(gnss.time >> Q), NSEC_PER_SEC);
	hrtimer_init(&receiver, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
	receiver.function = pulse;
	hrtimer_start(&receiver, when(&gnss, second) - ktime_get_raw_ns(), HRTIMER_MODE_REL);
	timer_setup(&recorder, record, 0);
	mod_timer(&recorder, jiffies + 1);
	proc_create("hwpair", 0644, NULL, &file_ops);
	return error;
}

static struct platform_driver driver = { .probe = probe, .driver.name = "hwpair" };
static int __init start(void)
{
	return platform_driver_register(&driver) ?:
		PTR_ERR_OR_ZERO(platform_device_register_simple("hwpair", -1, NULL, 0));
}
module_init(start);
MODULE_DESCRIPTION("Ethernet pairs with hardware timestamps, for tests");
MODULE_LICENSE("Dual MIT/GPL");
