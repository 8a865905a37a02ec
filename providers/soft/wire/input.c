// SPDX-License-Identifier: BSD-2-Clause
/*
 * Receiving packets, and who does it. While the wire is quiet, only the service thread watches the
 * socket, and polls cost nothing more. While it is busy, polls read the socket too. If they keep
 * coming, the thread's watch is muted, and a tick notices when they have stopped.
 */
#include <netinet/udp.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "providers/soft/wire/wire.h"

#define TICK MILLISECOND
#define IDLE_BEFORE_QUIET (20 * MILLISECOND)
/* How long the watch stays on after a program left packets lying, as one that spins on memory. */
#define DISTRUST (200 * MILLISECOND)
/* A program whose last poll is older than this is at something else. */
#define POLLING_GAP (200 * MICROSECOND)
/* In a stream the next train comes sooner than this, and waking us would slow its sender. */
#define LINGER (50 * MICROSECOND)
#define POLLS_PER_CLOCK 8
#define STREAM_BYTES 16384
#define READS_PER_TURN 64
#define READS_PER_ACK 8
#define ZERO_IDS_TO_TRUST 3
#define LARGEST_SEGMENT_ID 127

/* Consecutive packets of one write, joined so that one copy places them. */
struct run {
	struct flow *flow;
	struct frame frame;
	uint32_t packets;
};

void input_drop(struct wire *wire, enum drop why, const struct envelope *envelope)
{
	static const char *const kinds[DROPS] = {
		[DROP_MALFORMED] = "are malformed",
		[DROP_CORRUPT] = "have a wrong ICRC",
		[DROP_STRAY] = "are for no QP that is ready and connected to their sender",
	};
	uint64_t count = ++wire->drops[why];

	if (!(count & (count - 1)))
		anyverbs_log(ANYVERBS_LOG_WARN,
			     "soft0 has dropped %llu packets that %s, the last from %s",
			     (unsigned long long)count, kinds[why],
			     anyverbs_gid_text(&envelope->source).text);
}

/*
 * Not knowing IPv4's identification costs the ICRC 16 of its bits. A sender that keeps using 0
 * numbers its packets as we do, and for that one a large number means damage.
 */
static bool is_likely_id(struct inbound *in, int id)
{
	bool trusted = in->zero_ids == ZERO_IDS_TO_TRUST;

	if (id <= LARGEST_SEGMENT_ID) {
		in->zero_ids += !id && !trusted;
		return true;
	}
	in->zero_ids = 0;
	return !trusted;
}

static struct qp *addressee(struct node *node, const struct envelope *envelope,
			    const struct frame *frame)
{
	struct qp *qp = node->qps[index_of(frame->qp_num)];

	if (!qp || qp->number != frame->qp_num || qp->type != frame->transport ||
	    qp->state < IBV_QPS_RTR || qp->state == IBV_QPS_ERR)
		return NULL;
	if (qp->type == IBV_QPT_UD)
		return qp;
	return qp->flow && !memcmp(&qp->path.gid, &envelope->source, sizeof(qp->path.gid)) ? qp
											   : NULL;
}

static bool extend(struct run *run, const struct frame *next)
{
	struct frame *frame = &run->frame;
	const struct qp *qp = run->flow->qp;
	uint32_t mtu = mtu_bytes(qp->mtu);

	if (frame->opcode != IBV_WR_RDMA_WRITE || next->opcode != IBV_WR_RDMA_WRITE ||
	    frame->flags & PACKET_LAST || next->flags & PACKET_FIRST ||
	    frame->psn != expected_psn(qp) || next->psn != psn_add(frame->psn, run->packets) ||
	    frame->length != run->packets * mtu || !next->length || next->length > mtu ||
	    (next->length < mtu && !(next->flags & PACKET_LAST)))
		return false;
	memmove(frame->payload + frame->length, next->payload, next->length);
	frame->length += next->length;
	frame->flags |= next->flags;
	frame->wants_ack |= next->wants_ack;
	run->packets++;
	return true;
}

static void finish(struct wire *wire, struct run *run, const struct envelope *envelope)
{
	struct flow *flow = run->flow;

	run->flow = NULL;
	if (!flow || flow->qp->state == IBV_QPS_ERR)
		return;
	if (run->frame.opcode >= FRAME_ACK)
		outbound_take_answer(flow, &run->frame);
	else if (!inbound_take_request(flow, &run->frame, run->packets))
		input_drop(wire, DROP_MALFORMED, envelope);
}

static void take_packet(struct wire *wire, struct run *run, const struct envelope *envelope,
			uint16_t position, uint8_t *bytes, size_t size)
{
	struct frame frame;
	struct qp *qp;
	int id;

	if (!frame_read(&frame, bytes, size)) {
		input_drop(wire, DROP_MALFORMED, envelope);
		return;
	}
	id = icrc_check(envelope, position, bytes, size);
	if (unlikely(wire->node->capture))
		capture_packet(wire->node, envelope, max(id, 0), bytes, size);
	qp = addressee(wire->node, envelope, &frame);
	wire->asked |= frame.opcode < FRAME_ACK;
	if (id < 0 || (qp && qp->flow && !is_likely_id(&qp->flow->in, id))) {
		input_drop(wire, DROP_CORRUPT, envelope);
	} else if (frame.qp_num == MANAGER_QP && frame.transport == IBV_QPT_UD &&
		   frame.length == MAD_BYTES) {
		group_post(wire, envelope, &frame);
	} else if (!qp) {
		input_drop(wire, DROP_STRAY, envelope);
	} else if (!qp->flow) {
		inbound_take_datagram(qp, envelope, &frame);
	} else if (run->flow != qp->flow || !extend(run, &frame)) {
		finish(wire, run, envelope);
		*run = (struct run){ qp->flow, frame, 1 };
	}
}

static void set_ipv4(union ibv_gid *gid, const void *address)
{
	*gid = (union ibv_gid){ .raw = { [10] = 0xff, 0xff } };
	memcpy(&gid->raw[12], address, 4);
}

/* Returns the size of each packet if the kernel has merged several, else 0. */
static int read_envelope(struct msghdr *message, struct envelope *envelope)
{
	const union inet_address *from = message->msg_name;
	int stride = 0;

	*envelope = (struct envelope){ .source_port = ntohs(from->v4.sin_port) };
	if (from->any.sa_family == AF_INET)
		set_ipv4(&envelope->source, &from->v4.sin_addr);
	else
		memcpy(&envelope->source, &from->v6.sin6_addr, 16);
	for (struct cmsghdr *at = CMSG_FIRSTHDR(message); at; at = CMSG_NXTHDR(message, at)) {
		const uint8_t *data = CMSG_DATA(at);
		int value;

		memcpy(&value, data, sizeof(value));
		switch (at->cmsg_level << 8 | at->cmsg_type) {
		case IPPROTO_UDP << 8 | UDP_GRO:
			stride = value;
			break;
		case IPPROTO_IP << 8 | IP_ORIGDSTADDR:
			set_ipv4(&envelope->destination,
				 data + offsetof(struct sockaddr_in, sin_addr));
			break;
		case IPPROTO_IPV6 << 8 | IPV6_ORIGDSTADDR:
			memcpy(&envelope->destination,
			       data + offsetof(struct sockaddr_in6, sin6_addr), 16);
			break;
		case IPPROTO_IP << 8 | IP_TOS:
			envelope->traffic_class = *data;
			break;
		case IPPROTO_IP << 8 | IP_TTL:
		case IPPROTO_IPV6 << 8 | IPV6_HOPLIMIT:
			envelope->hop_limit = value;
			break;
		case IPPROTO_IPV6 << 8 | FLOW_INFO_OPTION:
			envelope->traffic_class = ntohl(value) >> 20;
			envelope->flow_label = ntohl(value) & 0xfffff;
			break;
		default:
			break;
		}
	}
	return stride;
}

void input_show_headers(int fd, bool show)
{
	set_option(fd, IPPROTO_IP, IP_RECVTOS, show);
	set_option(fd, IPPROTO_IP, IP_RECVTTL, show);
	set_option(fd, IPPROTO_IPV6, IPV6_RECVHOPLIMIT, show);
	set_option(fd, IPPROTO_IPV6, FLOW_INFO_OPTION, show);
}

/* Returns false if there was nothing to read. */
static bool read_socket(struct wire *wire, int fd)
{
	struct spool *spool = wire->node->spool;
	_Alignas(struct cmsghdr) char control[256];
	struct iovec data = { spool->inbox, sizeof(spool->inbox) };
	union inet_address from;
	struct msghdr message = { .msg_name = &from,
				  .msg_namelen = sizeof(from),
				  .msg_iov = &data,
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	struct envelope envelope;
	struct run run;
	int saved = errno;
	long size, stride;

	if (!wire->shows_headers &&
	    unlikely(wire->node->has_had_datagram_qp || wire->node->capture)) {
		wire->shows_headers = true;
		input_show_headers(wire->group.own.fd, true);
	}
	/* The raw call is no cancellation point. */
	size = syscall(SYS_recvmsg, fd, &message, MSG_DONTWAIT);
	errno = saved;
	if (size < 0)
		return false;
	stride = read_envelope(&message, &envelope) ?: size;
	run.flow = NULL;
	if (size >= STREAM_BYTES)
		wire->streaming = true;
	if (!size)
		input_drop(wire, DROP_MALFORMED, &envelope);
	for (long at = 0; at < size; at += stride)
		take_packet(wire, &run, &envelope, at / stride, spool->inbox + at,
			    min(stride, size - at));
	finish(wire, &run, &envelope);
	return true;
}

/* With @may_wait, an acknowledgement waits for the reply that the program is likely to post. */
static void settle(struct wire *wire, bool may_wait)
{
	struct flow *flow, *following;

	list_for_each_safe(flow, following, &wire->debtors, in.debt) {
		if (may_wait && flow->in.replies)
			continue;
		flow->in.replies = false;
		inbound_pay(flow);
	}
	output_flush(wire);
	atomic_store_explicit(&wire->withholding, !list_empty(&wire->debtors),
			      memory_order_relaxed);
}

static bool drain(struct wire *wire, int fd)
{
	int reads = 0;

	while (reads < READS_PER_TURN && read_socket(wire, fd))
		if (++reads % READS_PER_ACK == 0)
			settle(wire, false);
	settle(wire, false);
	return reads;
}

bool input_drain(struct wire *wire)
{
	bool found = drain(wire, wire->group.own.fd);

	if (found)
		input_expect(wire);
	return found;
}

void input_ready(struct node *node, struct watch *watch)
{
	struct wire *wire = node->wire;

	if (watch != &wire->group.own) {
		drain(wire, watch->fd);
		return;
	}
	wire->streaming = false;
	input_drain(wire);
	if (wire->streaming)
		service_linger(node, LINGER);
}

static void mute(struct wire *wire, bool muted)
{
	int fd = wire->group.own.fd;
	struct epoll_event event = { .events = muted ? 0 : EPOLLIN, .data.u64 = fd };

	if (muted != wire->muted)
		epoll_ctl(wire->node->service.epoll_fd, EPOLL_CTL_MOD, fd, &event);
	wire->muted = muted;
}

static void tick(struct node *node, struct timer *timer)
{
	struct wire *wire = node->wire;
	uint64_t now = clock_now();
	bool polled = now - wire->polled_at < 2 * TICK;

	if (now - wire->polled_at > POLLING_GAP) {
		wire->asked = false;
		input_drain(wire);
		/* Answers that lay here kept nobody else waiting. */
		if (wire->asked && wire->muted)
			wire->trust_at = now + DISTRUST;
	}
	if (wire->active)
		wire->active_at = now;
	node->wire_busy = now - wire->active_at < IDLE_BEFORE_QUIET;
	mute(wire, node->wire_busy && polled && !node->armed_cqs && now >= wire->trust_at);
	wire->active = false;
	if (node->wire_busy)
		timer_start(node, timer, TICK);
}

void input_expect(struct wire *wire)
{
	wire->active = true;
	if (likely(wire->node->wire_busy))
		return;
	wire->node->wire_busy = true;
	timer_start(wire->node, &wire->tick, TICK);
}

void input_init(struct wire *wire)
{
	list_init(&wire->debtors);
	timer_init(&wire->tick, tick);
}

void wire_poll(struct node *node)
{
	struct wire *wire = node->wire;
	bool found;

	settle(wire, false);
	found = read_socket(wire, wire->group.own.fd);
	if (found) {
		wire->active = true;
		settle(wire, true);
	}
	if (found || ++wire->polls % POLLS_PER_CLOCK == 0)
		wire->polled_at = clock_now();
}

void wire_progress(struct node *node)
{
	mute(node->wire, false);
	input_drain(node->wire);
}
