// SPDX-License-Identifier: BSD-2-Clause
/*
 * Sending packets. The ICRC covers IPv4's identification, so we must know it. The kernel gives 0
 * to what an unconnected socket sends unfragmented, and counts up from there when it segments.
 */
#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "providers/soft/wire/wire.h"

#define DEFAULT_HOP_LIMIT 64
/* How long a full socket may hold up the sender. Then the train counts as lost. */
#define SEND_PATIENCE_US 20000

struct route route_of(const struct node *node, const struct path *path, uint32_t qp_num)
{
	const struct gid *source = &node->port.gids[path->sgid_index];

	return (struct route){
		.envelope = { .source = source->value,
			      .destination = path->gid,
			      .hop_limit = path->hop_limit ?: DEFAULT_HOP_LIMIT,
			      .traffic_class = path->traffic_class },
		.ifindex = source->ifindex,
		.qp_num = qp_num,
	};
}

socklen_t inet_address_of(union inet_address *address, const union ibv_gid *gid, uint16_t port,
			  uint32_t ifindex)
{
	if (gid_is_ipv4(gid)) {
		address->v4 =
			(struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
		memcpy(&address->v4.sin_addr, &gid->raw[12], 4);
		return sizeof(address->v4);
	}
	/* The scope matters only to a link-local address. */
	address->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6,
					     .sin6_port = htons(port),
					     .sin6_scope_id = ifindex };
	memcpy(&address->v6.sin6_addr, gid, 16);
	return sizeof(address->v6);
}

/* For options that we can do without, or that the socket's family lacks. */
void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

static void allow_fragments(int fd, bool allow)
{
	set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, allow ? IP_PMTUDISC_DONT : IP_PMTUDISC_DO);
	set_option(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER,
		   allow ? IPV6_PMTUDISC_DONT : IPV6_PMTUDISC_DO);
}

static bool outlet_open(struct outlet *outlet, const struct envelope *envelope)
{
	bool ipv4 = gid_is_ipv4(&envelope->destination);
	int level = ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
	union inet_address address = { .v6 = { .sin6_family = ipv4 ? AF_INET : AF_INET6 } };
	struct timeval patience = { .tv_usec = SEND_PATIENCE_US };
	int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	socklen_t size = sizeof(address);

	if (fd < 0)
		return false;
	set_option(fd, SOL_SOCKET, SO_RCVBUF, 0);
	set_option(fd, SOL_SOCKET, SO_SNDBUF, SOCKET_BUFFER_BYTES);
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	set_option(fd, level, ipv4 ? IP_TTL : IPV6_UNICAST_HOPS, envelope->hop_limit);
	set_option(fd, level, ipv4 ? IP_TOS : IPV6_TCLASS, envelope->traffic_class);
	allow_fragments(fd, false);
	if (bind(fd, &address.any, size) || getsockname(fd, &address.any, &size)) {
		close_uncancelled(fd);
		return false;
	}
	*outlet = (struct outlet){ fd, ntohs(address.v4.sin_port), envelope->hop_limit,
				   envelope->traffic_class };
	return true;
}

/*
 * A receiving host may merge packets that share a source port, and hands the lot to one process.
 * So different processes there get different ports, as far as they go round.
 */
struct outlet *outlet_for(struct wire *wire, const struct route *route)
{
	bool ipv4 = gid_is_ipv4(&route->envelope.destination);
	struct outlet *first = wire->outlets[ipv4];
	struct outlet *outlet = first + node_of(route->qp_num) % OUTLETS;

	if (likely(outlet->fd >= 0) || outlet_open(outlet, &route->envelope))
		return outlet;
	return first->fd >= 0 ? first : NULL;
}

static void add_control(struct msghdr *message, int level, int type, const void *data, size_t size)
{
	struct cmsghdr *header = (void *)((char *)message->msg_control + message->msg_controllen);

	*header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(size),
				    .cmsg_level = level,
				    .cmsg_type = type };
	memcpy(CMSG_DATA(header), data, size);
	message->msg_controllen += CMSG_SPACE(size);
}

static void add_envelope(struct msghdr *message, const struct outlet *outlet,
			 const struct route *route)
{
	const struct envelope *envelope = &route->envelope;
	int hop_limit = envelope->hop_limit, traffic_class = envelope->traffic_class;
	bool ipv4 = gid_is_ipv4(&envelope->destination);
	int level = ipv4 ? IPPROTO_IP : IPPROTO_IPV6;

	if (ipv4) {
		struct in_pktinfo source = { 0 };

		memcpy(&source.ipi_spec_dst, &envelope->source.raw[12], 4);
		add_control(message, IPPROTO_IP, IP_PKTINFO, &source, sizeof(source));
	} else {
		struct in6_pktinfo source = { 0 };

		memcpy(&source.ipi6_addr, &envelope->source, 16);
		if (IN6_IS_ADDR_LINKLOCAL(&source.ipi6_addr))
			source.ipi6_ifindex = route->ifindex;
		add_control(message, IPPROTO_IPV6, IPV6_PKTINFO, &source, sizeof(source));
	}
	if (hop_limit != outlet->hop_limit)
		add_control(message, level, ipv4 ? IP_TTL : IPV6_HOPLIMIT, &hop_limit, sizeof(int));
	if (traffic_class != outlet->traffic_class)
		add_control(message, level, ipv4 ? IP_TOS : IPV6_TCLASS, &traffic_class,
			    sizeof(int));
}

/* Sends part of the train. Returns 0 or an errno. */
static int depart(struct wire *wire, const struct outlet *outlet, uint8_t *bytes, uint32_t size)
{
	const struct route *route = &wire->train.route;
	struct envelope envelope = route->envelope;
	_Alignas(struct cmsghdr) char control[128] = { 0 };
	uint16_t stride = wire->train.stride;
	struct iovec data = { bytes, size };
	union inet_address address;
	struct msghdr message = {
		.msg_name = &address,
		.msg_namelen =
			inet_address_of(&address, &envelope.destination, ROCE_PORT, route->ifindex),
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = control,
	};

	envelope.source_port = outlet->port;
	for (uint32_t at = 0, id = 0; at < size; at += stride, id++)
		icrc_seal(&envelope, id, bytes + at, min(stride, size - at));
	add_envelope(&message, outlet, route);
	if (size > stride)
		add_control(&message, IPPROTO_UDP, UDP_SEGMENT, &stride, sizeof(stride));
	/* The raw call is no cancellation point. */
	while (syscall(SYS_sendmsg, outlet->fd, &message, 0) < 0)
		if (errno != EINTR)
			return errno;
	for (uint32_t at = 0, id = 0; unlikely(wire->node->capture) && at < size;
	     at += stride, id++)
		capture_packet(wire->node, &envelope, id, bytes + at, min(stride, size - at));
	return 0;
}

/* A packet that is too big for the route goes in fragments, which only another soft0 accepts. */
static int depart_singly(struct wire *wire, const struct outlet *outlet)
{
	struct train *train = &wire->train;
	bool fragments = false;
	int error = 0;

	for (uint32_t at = 0; at < train->size && !error; at += train->stride) {
		uint32_t size = min(train->stride, train->size - at);

		error = depart(wire, outlet, train->bytes + at, size);
		if (error == EMSGSIZE && !fragments) {
			fragments = true;
			allow_fragments(outlet->fd, true);
			error = depart(wire, outlet, train->bytes + at, size);
		}
	}
	if (fragments)
		allow_fragments(outlet->fd, false);
	return error;
}

void output_flush(struct wire *wire)
{
	struct train *train = &wire->train;
	const struct outlet *outlet;
	int saved, error;

	if (!train->count)
		return;
	saved = errno;
	outlet = outlet_for(wire, &train->route);
	if (!outlet) {
		error = errno;
	} else {
		/* These three say that the route cannot take a train like this one. */
		error = wire->may_segment ? depart(wire, outlet, train->bytes, train->size) : EIO;
		if (error == EIO || error == EINVAL || error == EMSGSIZE)
			error = depart_singly(wire, outlet);
	}
	wire->send_error = error;
	train->count = train->size = 0;
	errno = saved;
}

uint8_t *output_add(struct wire *wire, const struct route *route, const struct frame *frame)
{
	struct train *train = &wire->train;
	uint32_t size = frame_size(frame);

	if (size > train->stride || train->size != train->count * train->stride ||
	    train->size + size > TRAIN_BYTES || train->count == TRAIN_PACKETS ||
	    route->qp_num != train->route.qp_num ||
	    memcmp(&route->envelope, &train->route.envelope,
		   offsetof(struct envelope, flow_label)) != 0 ||
	    route->envelope.traffic_class != train->route.envelope.traffic_class)
		output_flush(wire);
	if (!train->count++) {
		train->route = *route;
		train->stride = size;
	}
	train->size += size;
	return frame_write(frame, train->bytes + train->size - size);
}

void output_retract(struct wire *wire, const struct frame *frame)
{
	wire->train.count--;
	wire->train.size -= frame_size(frame);
}

uint8_t *output_to_peer(struct qp *qp, struct frame *frame)
{
	struct route route = route_of(qp->node, &qp->path, qp->dest_qp_num);

	frame->transport = qp->type;
	frame->qp_num = qp->dest_qp_num;
	return output_add(qp->node->wire, &route, frame);
}
