// SPDX-License-Identifier: BSD-2-Clause
#include <linux/sock_diag.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernel-headers/udp.h"
#include "providers/soft/roce/demux.h"
#include "providers/soft/roce/socket.h"
#include "util/descriptor.h"

#define TICK MILLISECOND
#define QUIET_BEFORE_IDLE (20 * MILLISECOND)
/* How long the watch stays on after a program left packets lying. */
#define MIN_UNMASKED (2 * TICK)
#define MAX_UNMASKED (200 * MILLISECOND)
#define UNMASK_REPEAT (5 * TICK)
/* A program whose last poll is older than this is at something else. */
#define POLLING_GAP (200 * MICROSECOND)
/* In a stream the next batch comes sooner than this, and waking us would slow its sender. */
#define STREAM_GAP (50 * MICROSECOND)
#define STEERING_INTERVAL (2 * MILLISECOND)
#define POLLS_PER_CLOCK 8
#define STREAM_BYTES 16384
#define READS_PER_DRAIN 64
#define READS_AFTER_STEERING 4096
#define READS_PER_ACK 8
/* What the kernel charges a socket for a packet, beside its bytes. */
#define SKB_OVERHEAD 768

/* Returns the size of each packet if the kernel has merged several, else 0. */
static int read_ip_udp(struct msghdr *message, struct ip_udp *ip)
{
	const union inet_address *from = message->msg_name;
	int stride = 0;

	*ip = (struct ip_udp){ .source_port = ntohs(from->v4.sin_port) };
	if (from->any.sa_family == AF_INET)
		gid_set_ipv4(&ip->source, &from->v4.sin_addr);
	else
		memcpy(&ip->source, &from->v6.sin6_addr, 16);
	for (struct cmsghdr *at = CMSG_FIRSTHDR(message); at; at = CMSG_NXTHDR(message, at)) {
		const uint8_t *data = CMSG_DATA(at);
		int value;

		memcpy(&value, data, sizeof(value));
		switch (at->cmsg_level << 8 | at->cmsg_type) {
		case IPPROTO_UDP << 8 | UDP_GRO:
			stride = value;
			break;
		case IPPROTO_IP << 8 | IP_ORIGDSTADDR:
			gid_set_ipv4(&ip->destination,
				     data + offsetof(struct sockaddr_in, sin_addr));
			break;
		case IPPROTO_IPV6 << 8 | IPV6_ORIGDSTADDR:
			memcpy(&ip->destination, data + offsetof(struct sockaddr_in6, sin6_addr),
			       16);
			memcpy(&ip->scope, data + offsetof(struct sockaddr_in6, sin6_scope_id), 4);
			ip->scope = ip->scope ?: from->v6.sin6_scope_id;
			break;
		case IPPROTO_IP << 8 | IP_TOS:
			ip->traffic_class = *data;
			break;
		case IPPROTO_IP << 8 | IP_TTL:
		case IPPROTO_IPV6 << 8 | IPV6_HOPLIMIT:
			ip->hop_limit = value;
			break;
		case IPPROTO_IPV6 << 8 | FLOW_INFO_OPTION:
			ip->traffic_class = ntohl(value) >> 20;
			ip->flow_label = ntohl(value) & 0xfffff;
			break;
		default:
			break;
		}
	}
	return stride;
}

static void check_congestion(struct roce_rx *rx, int fd)
{
	uint32_t memory[SK_MEMINFO_VARS];

	rx->unchecked = 0;
	rx->congested =
		!getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){ sizeof(memory) }) &&
		memory[SK_MEMINFO_RMEM_ALLOC] > memory[SK_MEMINFO_RCVBUF] / 4 * 3;
}

/* Fills the lane's buffer and rx.pending. Returns false if there was nothing to read. */
static bool read_socket(struct roce_lane *lane, int fd, int flags)
{
	_Alignas(struct cmsghdr) char control[256];
	struct iovec data = { lane->buffers->received, sizeof(lane->buffers->received) };
	union inet_address from;
	struct msghdr message = { .msg_name = &from,
				  .msg_namelen = sizeof(from),
				  .msg_iov = &data,
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	const struct hca *hca = lane->lane->hca;
	struct roce_rx *rx = &lane->rx;
	int saved = errno;
	long size;

	if (unlikely(!fd_is_ours(fd)))
		return false;
	if (!rx->has_ip_headers && unlikely(hca->has_had_ud_qp || hca->capture)) {
		rx->has_ip_headers = true;
		receive_ip_headers(fd_checked(rx->socket.fd), true);
	}
	if (unlikely(rx->unchecked >= rx->buffer_size / 16))
		check_congestion(rx, fd);
	/* The raw call is no cancellation point. */
	size = syscall(SYS_recvmsg, fd, &message, MSG_DONTWAIT | flags);
	errno = saved;
	if (size < 0) {
		rx->unchecked = 0;
		rx->was_empty = true;
		return false;
	}
	/* The ACKs for what filled it have left by now. */
	rx->congested &= !rx->was_empty;
	rx->was_empty = false;
	rx->unchecked += size + SKB_OVERHEAD;
	rx->pending.size = size;
	rx->pending.stride = read_ip_udp(&message, &rx->pending.ip) ?: size;
	rx->saw_stream |= size >= STREAM_BYTES;
	return true;
}

static COLD bool receive_for_other_lanes(struct roce_lane *lane)
{
	struct roce *roce = lane->roce;

	rx_expect(lane);
	if (!lane_need_all(lane->lane))
		return false;
	if (clock_now() >= roce->next_steering) {
		reuseport_steer(roce);
		roce->next_steering = clock_now() + STEERING_INTERVAL;
		lane->rx.resteered = true;
	}
	demux_batch(lane, &lane->rx.pending);
	for (int i = 0; i < MAX_LANES; i++)
		if (roce->lanes[i] && roce->lanes[i] != lane)
			roce_flush_acks(roce->lanes[i], ACKS_ALL);
	return true;
}

/* Returns false if it must wait for all lanes. */
static bool deliver_batch(struct roce_lane *lane)
{
	struct gro_batch *batch = &lane->rx.pending;

	if (likely(lane->lane->lanes->count == 1 || !demux_is_for_other_lane(lane, batch)))
		demux_batch(lane, batch);
	else if (!receive_for_other_lanes(lane))
		return false;
	batch->size = 0;
	return true;
}

static bool took_probe(struct roce_lane *lane, int fd)
{
	if (likely(lane->buffers->received[0] != POSITION_PROBE_OPCODE) ||
	    !position_take_probe(lane, fd, lane->rx.pending.size))
		return false;
	lane->rx.pending.size = 0;
	return true;
}

/* Returns false if there was no batch, or if that must wait for all lanes. */
static bool receive_batch(struct roce_lane *lane)
{
	int fd = lane->rx.socket.fd;

	if (unlikely(lane->rx.pending.size))
		return deliver_batch(lane);
	return read_socket(lane, fd, 0) && (took_probe(lane, fd) || deliver_batch(lane));
}

int rx_receive_from(struct roce_lane *lane, int fd, int flags)
{
	if (lane->rx.pending.size && !deliver_batch(lane))
		return -EBUSY;
	if (!read_socket(lane, fd, flags))
		return -EAGAIN;
	if (!took_probe(lane, fd) && deliver_batch(lane))
		roce_flush_acks(lane, ACKS_ALL);
	return 0;
}

static bool drain_socket(struct roce_lane *lane, enum ack_flush when)
{
	int reads = 0;

	while (reads < (lane->rx.resteered ? READS_AFTER_STEERING : READS_PER_DRAIN) &&
	       receive_batch(lane))
		if (++reads % READS_PER_ACK == 0)
			roce_flush_acks(lane, ACKS_ALL);
	lane->rx.resteered = false;
	roce_flush_acks(lane, when);
	return reads;
}

bool rx_drain_quietly(struct roce_lane *lane)
{
	return drain_socket(lane, ACKS_ALL);
}

void rx_drain(struct roce_lane *lane)
{
	if (rx_drain_quietly(lane))
		rx_expect(lane);
}

void rx_socket_ready(struct lane *owner, struct watch *socket)
{
	struct roce_lane *lane = container_of(socket, struct roce_lane, rx.socket);

	lane->rx.saw_stream = false;
	if (drain_socket(lane, owner->armed_cqs ? ACKS_ALL : ACKS_AFTER_WAKEUP))
		rx_expect(lane);
	if (lane->rx.saw_stream)
		service_spin_for(&lane->lane->service, STREAM_GAP);
}

static void mask_watch(struct roce_lane *lane, bool masked)
{
	if (masked != lane->rx.masked)
		watch_set_events(lane->lane, &lane->rx.socket, masked ? 0 : EPOLLIN);
	lane->rx.masked = masked;
}

/*
 * A program that spins on memory leaves a request lying as soon as the watch is masked again. One
 * that was merely preempted does so once, and a wake-up for each packet would preempt it more.
 */
static void stay_unmasked(struct roce_rx *rx, uint64_t now)
{
	bool repeated = now < rx->unmasked_until + UNMASK_REPEAT;

	rx->unmasked_for = repeated ? min(4 * rx->unmasked_for, MAX_UNMASKED) : MIN_UNMASKED;
	rx->unmasked_until = now + rx->unmasked_for;
}

static void rx_tick(struct lane *owner, struct timer *timer)
{
	struct roce_lane *lane = container_of(timer, struct roce_lane, rx.tick);
	struct roce_rx *rx = &lane->rx;
	uint64_t now = clock_now();
	bool polled = now - rx->polled_at < 2 * TICK;

	if (now - rx->polled_at > POLLING_GAP) {
		rx->saw_request = false;
		rx_drain(lane);
		/* Responses that lay here kept nobody else waiting. */
		if (rx->saw_request && rx->masked)
			stay_unmasked(rx, now);
	}
	if (rx->active)
		rx->active_at = now;
	lane->poller.busy = now - rx->active_at < QUIET_BEFORE_IDLE || rx->pending.size;
	mask_watch(lane,
		   lane->poller.busy && polled && !owner->armed_cqs && now >= rx->unmasked_until);
	rx->active = false;
	if (lane->poller.busy)
		timer_start(owner, timer, TICK);
}

void rx_expect(struct roce_lane *lane)
{
	lane->rx.active = true;
	if (likely(lane->poller.busy))
		return;
	lane->poller.busy = true;
	timer_start(lane->lane, &lane->rx.tick, TICK);
}

static void roce_poll(struct poller *poller)
{
	struct roce_lane *lane = container_of(poller, struct roce_lane, poller);
	int found = 0;

	roce_flush_acks(lane, ACKS_ALL);
	/* A program that is told of nothing may sleep before it asks again. */
	for (lane->rx.has_completed = false;
	     !lane->rx.has_completed && found < READS_PER_ACK && receive_batch(lane);)
		found++;
	if (found) {
		lane->rx.active = true;
		roce_flush_acks(lane, ACKS_AFTER_POLL);
	}
	if (found || ++lane->rx.polls % POLLS_PER_CLOCK == 0)
		lane->rx.polled_at = clock_now();
}

static void roce_drain(struct poller *poller)
{
	struct roce_lane *lane = container_of(poller, struct roce_lane, poller);

	mask_watch(lane, false);
	rx_drain(lane);
}

void rx_size_buffer(struct roce_lane *lane)
{
	int size = SOCKET_BUFFER_BYTES;

	getsockopt(fd_checked(lane->roce->port.common.fd), SOL_SOCKET, SO_RCVBUF, &size,
		   &(socklen_t){ sizeof(size) });
	lane->rx.buffer_size = size;
	lane->peers.budget = size / 2;
}

void rx_init(struct roce_lane *lane)
{
	static const struct poller_ops ops = { .poll = roce_poll, .drain = roce_drain };

	lane->rx.socket.fd = -1;
	timer_init(&lane->rx.tick, rx_tick);
	lane->poller.ops = &ops;
	list_append(&lane->lane->pollers, &lane->poller.member);
}
