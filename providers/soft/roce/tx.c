// SPDX-License-Identifier: BSD-2-Clause
#include <poll.h>

#include "kernel-headers/udp.h"
#include "providers/soft/capture/capture.h"
#include "providers/soft/faults/faults.h"
#include "providers/soft/os/memcheck.h"
#include "providers/soft/roce/roce.h"
#include "providers/soft/roce/socket.h"
#include "util/descriptor.h"

/* How long UC and UD wait for a full socket. Then its packets are taken to be stuck. */
#define STALL_TIME (20 * MILLISECOND)
#define FULL_SOCKET_INTERVAL (50 * MICROSECOND)

/* How a batch leaves. */
struct departure {
	struct tx_socket *sock;
	uint32_t ifindex; /* or 0 */
	int hop_limit;	  /* or -1 for the route's */
};

struct route route_of(const struct hca *hca, const struct path *path, uint32_t qp_num)
{
	struct route route = { path_headers(hca, path), path_source(hca, path)->ifindex, qp_num };

	route.ip.flow_label = 0;
	return route;
}

static struct roce_lane *lane_of(struct roce_tx *tx)
{
	return container_of(tx, struct roce_lane, tx);
}

void tx_init(struct roce_tx *tx, bool may_segment)
{
	memset(tx->sockets, -1, sizeof(tx->sockets));
	tx->may_segment = may_segment;
	tx->full.fd = -1;
}

void tx_close(struct roce_tx *tx)
{
	for (size_t family = 0; family < ARRAY_SIZE(tx->sockets); family++)
		for (int i = 0; i < TX_SOCKETS; i++)
			watch_close(lane_of(tx)->lane, &tx->sockets[family][i].watch);
	fd_close(tx->full.fd);
	closed_port_finish(lane_of(tx));
	hosts_free(&tx->hosts);
}

static struct tx_socket *socket_at(struct roce_tx *tx, const struct ip_udp *ip, unsigned int index)
{
	struct tx_socket *first = tx->sockets[gid_is_ipv4(&ip->destination)], *sock = first + index;

	if (likely(sock->watch.fd >= 0) || tx_socket_open(sock, lane_of(tx), ip))
		return sock;
	return first->watch.fd >= 0 ? first : NULL;
}

struct tx_socket *tx_socket_for(struct roce_tx *tx, const struct route *route)
{
	return socket_at(tx, &route->ip, 0);
}

/*
 * A receiving host's GRO merges packets whose headers agree, and hands the lot to one process. So
 * each context there gets a source port of its own, and when those are used up, a hop limit too.
 */
static struct departure choose_departure(struct roce_tx *tx, struct remote_host *host)
{
	const struct route *route = &tx->batch.route;
	unsigned int rank = likely(host) ? host_rank_of(host, route->qp_num) : 0;
	struct departure by = { socket_at(tx, &route->ip, rank % TX_SOCKETS),
				host_interface_for(host, route), -1 };
	int round = (int)rank / TX_SOCKETS;

	if (unlikely(gid_is_multicast(&route->ip.destination)))
		by.hop_limit = route->ip.hop_limit ?: 1;
	else if (unlikely(round) && by.sock)
		by.hop_limit = by.sock->hop_limit + (by.sock->hop_limit <= 128 ? round : -round);
	return by;
}

static bool is_batch_reliable(const struct gso_batch *batch)
{
	return batch->bytes[0] < IBV_OPCODE_UC || batch->bytes[0] >= BTH_OPCODE_XRC;
}

/*
 * Packets that wait for an interface or a neighbour count against their socket, whoever else it
 * sends to. So a new socket takes over the port of a full one, whose packets still leave. Windows
 * bound what reliable QPs can queue in this way, and tx_hold_back() the rest.
 */
static COLD bool replace_socket(struct roce_lane *lane, struct tx_socket *sock)
{
	struct roce_tx *tx = &lane->tx;
	int old = tx_socket_renew(sock, &tx->batch.route.ip);

	if (tx->full.fd < 0 && !is_batch_reliable(&tx->batch)) {
		tx->full.fd = old;
		tx->full.stalled_at = clock_now() + STALL_TIME;
	} else {
		fd_close(old);
	}
	return sock->watch.fd >= 0;
}

bool tx_hold_back(struct roce_lane *lane, struct qp *qp)
{
	struct pollfd full = { .events = POLLOUT };
	struct roce_tx *tx = &lane->tx;

	if (qp_is_reliable(qp) || qp == qp_hca(qp)->gsi_qp)
		return false;
	full.fd = fd_checked(tx->full.fd);
	NOCANCEL(poll(&full, 1, 0));
	if (full.revents & POLLOUT || clock_now() >= tx->full.stalled_at) {
		fd_close(tx->full.fd);
		tx->full.fd = -1;
		return false;
	}
	tx_flush(lane);
	requester_pause(qp, RESPONSE_ACK, FULL_SOCKET_INTERVAL);
	return true;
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

static void add_ip_controls(struct msghdr *message, const struct departure *by,
			    const struct route *route)
{
	const struct ip_udp *ip = &route->ip;
	int traffic_class = ip->traffic_class;
	bool ipv4 = gid_is_ipv4(&ip->destination);
	int level = ipv4 ? IPPROTO_IP : IPPROTO_IPV6;

	if (ipv4) {
		struct in_pktinfo source = { .ipi_ifindex = (int)by->ifindex };

		memcpy(&source.ipi_spec_dst, &ip->source.raw[12], 4);
		add_control(message, IPPROTO_IP, IP_PKTINFO, &source, sizeof(source));
	} else {
		struct in6_pktinfo source = { .ipi6_ifindex = by->ifindex };

		memcpy(&source.ipi6_addr, &ip->source, 16);
		add_control(message, IPPROTO_IPV6, IPV6_PKTINFO, &source, sizeof(source));
	}
	if (by->hop_limit >= 0)
		add_control(message, level, ipv4 ? IP_TTL : IPV6_HOPLIMIT, &by->hop_limit,
			    sizeof(int));
	if (traffic_class != by->sock->traffic_class)
		add_control(message, level, ipv4 ? IP_TOS : IPV6_TCLASS, &traffic_class,
			    sizeof(int));
}

void tx_send_to_this_host(struct roce_lane *lane, struct iovec *parts, int count)
{
	const struct ip_udp ip = { .destination = LOOPBACK_GID };
	int saved = errno;
	struct tx_socket *sock = socket_at(&lane->tx, &ip, 0);
	union inet_address address;
	struct msghdr message = {
		.msg_name = &address,
		.msg_namelen = inet_address_of(&address, &ip.destination, ROCE_PORT, 0),
		.msg_iov = parts,
		.msg_iovlen = count,
	};

	if (sock)
		tx_socket_send(sock, &message);
	errno = saved;
}

/* Sends part of the batch. Returns 0 or an errno. */
static int send_segments(struct roce_lane *lane, const struct departure *by, uint8_t *bytes,
			 uint32_t size)
{
	const struct route *route = &lane->tx.batch.route;
	struct ip_udp ip = route->ip;
	_Alignas(struct cmsghdr) char control[128] = { 0 };
	uint16_t stride = lane->tx.batch.stride;
	struct iovec data = { bytes, size };
	union inet_address address;
	struct msghdr message = {
		.msg_name = &address,
		.msg_namelen =
			inet_address_of(&address, &ip.destination, ROCE_PORT, route->ifindex),
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = control,
	};
	int error;

	ip.source_port = by->sock->port;
	/* Inline data need not be initialised. */
	memcheck_define(bytes, size);
	for (uint32_t at = 0, id = 0; at < size; at += stride, id++)
		icrc_write(&ip, id, bytes + at, min(stride, size - at));
	add_ip_controls(&message, by, route);
	if (size > stride)
		add_control(&message, IPPROTO_UDP, UDP_SEGMENT, &stride, sizeof(stride));
	error = tx_socket_send(by->sock, &message);
	if (unlikely(error))
		return error;
	for (uint32_t at = 0, id = 0; unlikely(lane->lane->hca->capture) && at < size;
	     at += stride, id++)
		capture_packet(lane->lane->hca, &ip, id, bytes + at, min(stride, size - at));
	return 0;
}

/* With @fragments, one packet that is too big for the route. Only another soft0 accepts that. */
static int send_part(struct roce_lane *lane, const struct departure *by, uint8_t *bytes,
		     uint32_t size, bool fragments)
{
	int error;

	for (int attempt = 0; attempt < 2; attempt++) {
		if (unlikely(fragments))
			tx_socket_allow_fragments(by->sock, true);
		error = send_segments(lane, by, bytes, size);
		if (unlikely(fragments))
			tx_socket_allow_fragments(by->sock, false);
		if (likely(error != EAGAIN) || !replace_socket(lane, by->sock))
			break;
	}
	return error;
}

static int send_singly(struct roce_lane *lane, const struct departure *by)
{
	struct gso_batch *batch = &lane->tx.batch;
	bool fragments = false;
	int error = 0;

	for (uint32_t at = 0; at < batch->size && !error; at += batch->stride) {
		uint32_t size = min(batch->stride, batch->size - at);

		error = send_part(lane, by, batch->bytes + at, size, fragments);
		if (error == EMSGSIZE && !fragments) {
			fragments = true;
			lane->tx.fragmented++;
			error = send_part(lane, by, batch->bytes + at, size, true);
		}
	}
	return error;
}

static int send_batch(struct roce_lane *lane, struct remote_host *host)
{
	struct departure by = choose_departure(&lane->tx, host);
	struct gso_batch *batch = &lane->tx.batch;
	int error;

	if (!by.sock)
		return errno;
	error = lane->tx.may_segment ? send_part(lane, &by, batch->bytes, batch->size, false) : EIO;
	/* These three say that the route cannot take a batch like this one. */
	return error == EIO || error == EINVAL || error == EMSGSIZE ? send_singly(lane, &by)
								    : error;
}

void tx_flush(struct roce_lane *lane)
{
	struct gso_batch *batch = &lane->tx.batch;
	struct remote_host *host;
	int saved, error;

	if (!batch->count)
		return;
	if (faults_block_traffic(lane->lane->hca)) {
		batch->count = batch->size = 0;
		return;
	}
	saved = errno;
	host = host_get(&lane->tx.hosts, &batch->route);
	if (likely(host) && unlikely(!host->has_had_datagram))
		closed_port_note_sent(host, batch->bytes);
	error = send_batch(lane, host);
	if (likely(host))
		host->send_error = error;
	batch->count = batch->size = 0;
	errno = saved;
}

uint8_t *tx_add(struct roce_lane *lane, const struct route *route, const struct roce_packet *packet)
{
	struct gso_batch *batch = &lane->tx.batch;
	uint32_t size = roce_packet_size(packet);

	if (size > batch->stride || batch->size != batch->count * batch->stride ||
	    batch->size + size > GSO_MAX_BYTES || batch->count == GSO_MAX_PACKETS ||
	    route->qp_num != batch->route.qp_num || route->ifindex != batch->route.ifindex ||
	    memcmp(&route->ip, &batch->route.ip, offsetof(struct ip_udp, flow_label)) != 0 ||
	    route->ip.traffic_class != batch->route.ip.traffic_class)
		tx_flush(lane);
	if (!batch->count++) {
		batch->route = *route;
		batch->stride = size;
	}
	batch->size += size;
	return roce_packet_write(packet, batch->bytes + batch->size - size);
}

void tx_remove_last(struct roce_tx *tx, const struct roce_packet *packet)
{
	tx->batch.count--;
	tx->batch.size -= roce_packet_size(packet);
}
