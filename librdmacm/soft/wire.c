// SPDX-License-Identifier: BSD-2-Clause
/*
 * The carrier to other hosts. soft0 lets a UD QP with source_qpn 1 send as QP 1, and gives each
 * such QP of the host a copy of all that arrives there. So a process must pick out what is its own.
 */
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "librdmacm/soft/soft.h"
#include "librdmacm/soft/wire.h"

#define MANAGER_QP 1
#define MANAGER_QKEY 0x80010000
#define RECEIVES 1024
/* IP, UDP, and the longest headers of a packet with a payload. */
#define OVERHEAD_IPV4 (20 + 8 + 36)
#define OVERHEAD_IPV6 (40 + 8 + 36)

struct letter {
	struct ibv_grh grh;
	uint8_t mad[MAD_SIZE];
};

/* In a context of its own, so that waiting for events here does not slow the program's. */
static struct station {
	struct ibv_context *context;
	struct ibv_comp_channel *channel;
	struct ibv_pd *pd;
	struct ibv_cq *arrivals;
	struct ibv_cq *departures;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct letter *letters;
	struct watch watch;
} station;

/* Another host, as seen from one address of ours. */
struct host {
	struct peer peer;
	struct list node;
	union address ours;
	union address theirs;
	struct ibv_ah *ah; /* made for the first message to it */
};

struct door {
	struct list node;
	struct service service;
};

static struct list hosts = LIST_INIT(hosts);
static struct list doors = LIST_INIT(doors);

static struct ibv_ah *ah_new(struct ibv_pd *pd, uint8_t gid_index, const union address *remote)
{
	struct ibv_ah_attr attr = {
		.grh = { .dgid = address_to_gid(remote),
			 .sgid_index = gid_index,
			 .hop_limit = SOFT_HOP_LIMIT },
		.is_global = 1,
		.port_num = SOFT_PORT,
	};

	return ibv_create_ah(pd, &attr);
}

int wire_prepare(struct ibv_context *context, uint8_t gid_index, const union address *remote)
{
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_ah *ah = pd ? ah_new(pd, gid_index, remote) : NULL;
	int error = ah ? 0 : -errno;

	if (ah)
		ibv_destroy_ah(ah);
	if (pd)
		ibv_dealloc_pd(pd);
	return error;
}

enum ibv_mtu wire_mtu(const union address *remote, enum ibv_mtu most)
{
	int fd = socket(remote->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0), room;
	bool ipv4 = remote->any.sa_family == AF_INET;
	socklen_t size = sizeof(room);

	if (fd < 0)
		return most;
	if (!connect(fd, &remote->any, address_size(remote)) &&
	    !getsockopt(fd, ipv4 ? IPPROTO_IP : IPPROTO_IPV6, ipv4 ? IP_MTU : IPV6_MTU, &room,
			&size))
		while (most > IBV_MTU_256 &&
		       (128 << most) + (ipv4 ? OVERHEAD_IPV4 : OVERHEAD_IPV6) > room)
			most--;
	close(fd);
	return most;
}

static bool is_same_gid(const union address *a, const union address *b)
{
	union ibv_gid first = address_to_gid(a), second = address_to_gid(b);

	return !memcmp(first.raw, second.raw, sizeof(first.raw));
}

static struct host *host_get(const union address *ours, const union address *theirs)
{
	struct host *host;

	list_for_each(host, &hosts, node)
		if (is_same_gid(&host->ours, ours) && is_same_gid(&host->theirs, theirs))
			return host;
	host = calloc(1, sizeof(*host));
	if (!host)
		return NULL;
	host->peer.carrier = &wire_carrier;
	host->ours = *ours;
	host->theirs = *theirs;
	list_init(&host->peer.connections);
	list_append(&hosts, &host->node);
	return host;
}

static void wire_release(struct peer *peer)
{
	struct host *host = container_of(peer, struct host, peer);

	if (host->ah)
		ibv_destroy_ah(host->ah);
	list_remove(&host->node);
	free(host);
}

static bool host_address(struct host *host)
{
	union ibv_gid ours = address_to_gid(&host->ours), gid;

	for (int index = 0; !host->ah && !ibv_query_gid(station.context, SOFT_PORT, index, &gid);
	     index++)
		if (!memcmp(gid.raw, ours.raw, sizeof(gid.raw)))
			host->ah = ah_new(station.pd, index, &host->theirs);
	return host->ah;
}

static void wire_send(struct peer *peer, const uint8_t mad[MAD_SIZE], bool expendable)
{
	struct host *host = container_of(peer, struct host, peer);
	struct ibv_sge sge = { .addr = (uintptr_t)mad, .length = MAD_SIZE };
	struct ibv_send_wr *bad, wr = { .sg_list = &sge,
					.num_sge = 1,
					.opcode = IBV_WR_SEND,
					.send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED };
	struct ibv_wc wc;

	if (!host_address(host))
		return;
	wr.wr.ud.ah = host->ah;
	wr.wr.ud.remote_qpn = MANAGER_QP;
	wr.wr.ud.remote_qkey = MANAGER_QKEY;
	ibv_post_send(station.qp, &wr, &bad);
	while (ibv_poll_cq(station.departures, 1, &wc) > 0)
		;
}

static int await_letter(uint64_t index)
{
	struct ibv_sge sge = { (uintptr_t)&station.letters[index], sizeof(struct letter),
			       station.mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = index, .sg_list = &sge, .num_sge = 1 };

	return ibv_post_recv(station.qp, &wr, &bad);
}

static struct soft_id *taker_of(const struct mad *request, const struct host *host)
{
	struct connection *connection;

	list_for_each(connection, &host->peer.connections, node)
		if (connection->passive && connection->remote_id == request->sender)
			return container_of(connection, struct soft_id, connection);
	return NULL;
}

/* A request is its listener's to answer. If it has none, anybody may refuse it. */
static bool is_ours_to_answer(const struct mad *request, const struct host *host)
{
	uint16_t space = request->service >> 16, port = request->service;
	union address source, destination;
	const struct door *door;

	/* The addresses in it are the sender's word, and must be those of the packet. */
	if (!mad_get_addresses(request, &source, &destination) ||
	    !is_same_gid(&source, &host->theirs) || !is_same_gid(&destination, &host->ours))
		return false;
	list_for_each(door, &doors, node)
		if (door->service.space == space && address_port(&door->service.address) == port &&
		    service_hears(&door->service, &host->ours))
			return true;
	return taker_of(request, host) ||
	       !port_request_is_awaited(space, port, &host->theirs, request->sender);
}

static void take_request(const struct mad *request, struct host *host, const uint8_t *mad)
{
	struct soft_id *taker;

	if (!is_ours_to_answer(request, host))
		return;
	handshake_receive(&host->peer, mad);
	taker = taker_of(request, host);
	if (taker && list_empty(&taker->claim.node))
		port_take_request(&taker->claim, &host->theirs, request->sender);
}

static void open_letter(const struct letter *letter)
{
	union ibv_gid from = letter->grh.sgid, to = letter->grh.dgid;
	union address ours, theirs;
	struct mad message;
	struct host *host;

	/* IPv4's header ends in its two addresses. */
	if (ntohl(letter->grh.version_tclass_flow) >> 28 != 6) {
		from = to = (union ibv_gid){ .raw = { [10] = 0xff, 0xff } };
		memcpy(&from.raw[12], &letter->grh.dgid.raw[8], 4);
		memcpy(&to.raw[12], &letter->grh.dgid.raw[12], 4);
	}
	ours = address_from_gid(&to);
	theirs = address_from_gid(&from);
	host = mad_decode(letter->mad, &message) ? host_get(&ours, &theirs) : NULL;
	if (!host)
		return;
	if (message.kind == MAD_REQ || message.kind == MAD_SIDR_REQ)
		take_request(&message, host, letter->mad);
	else
		handshake_receive(&host->peer, letter->mad);
	if (list_empty(&host->peer.connections))
		wire_release(&host->peer);
}

static void station_ready(struct watch *watch)
{
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *unused;

	if (ibv_get_cq_event(station.channel, &cq, &unused))
		return;
	ibv_ack_cq_events(cq, 1);
	ibv_req_notify_cq(cq, 0);
	/* Whatever lies beyond this many came after the arming, and has an event of its own. */
	for (int i = 0; i < RECEIVES && ibv_poll_cq(cq, 1, &wc) > 0 && !wc.status; i++) {
		if (wc.byte_len == sizeof(struct letter) && wc.src_qp == MANAGER_QP)
			open_letter(&station.letters[wc.wr_id]);
		await_letter(wc.wr_id);
	}
}

static struct ibv_context *open_software_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL), **device = devices;
	struct ibv_context *context = NULL;
	int error = ENODEV;

	while (device && *device && !anyverbs_device_is_software(*device))
		device++;
	if (device && *device) {
		context = ibv_open_device(*device);
		error = errno;
	}
	if (devices)
		ibv_free_device_list(devices);
	errno = error;
	return context;
}

/* These two return false with errno set. */
static bool make_objects(void)
{
	struct ibv_qp_init_attr_ex attr = {
		.cap = { 16, RECEIVES, 1, 1, MAD_SIZE },
		.qp_type = IBV_QPT_UD,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.create_flags = IBV_QP_CREATE_SOURCE_QPN,
		.source_qpn = MANAGER_QP,
	};

	station.letters = calloc(RECEIVES, sizeof(struct letter));
	station.context = station.letters ? open_software_device() : NULL;
	station.channel = station.context ? ibv_create_comp_channel(station.context) : NULL;
	attr.pd = station.pd = station.channel ? ibv_alloc_pd(station.context) : NULL;
	if (!station.pd)
		return false;
	attr.recv_cq = station.arrivals =
		ibv_create_cq(station.context, RECEIVES, NULL, station.channel, 0);
	attr.send_cq = station.departures = ibv_create_cq(station.context, 16, NULL, NULL, 0);
	if (station.arrivals && station.departures)
		station.qp = ibv_create_qp_ex(station.context, &attr);
	if (station.qp)
		station.mr = ibv_reg_mr(station.pd, station.letters,
					RECEIVES * sizeof(struct letter), IBV_ACCESS_LOCAL_WRITE);
	return station.mr;
}

static bool start_listening(void)
{
	static const int masks[] = { [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
				     [IBV_QPS_RTS] = IBV_QP_SQ_PSN };
	struct ibv_qp_attr attr = { .qkey = MANAGER_QKEY, .port_num = SOFT_PORT };
	int error = ibv_req_notify_cq(station.arrivals, 0);

	for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS && !error; state++) {
		attr.qp_state = state;
		error = ibv_modify_qp(station.qp, &attr, IBV_QP_STATE | masks[state]);
	}
	for (int i = 0; i < RECEIVES && !error; i++)
		error = await_letter(i);
	station.watch = (struct watch){ station.channel->fd, station_ready };
	fcntl(station.watch.fd, F_SETFL, O_NONBLOCK);
	errno = error ? error : -loop_watch(&station.watch, EPOLLIN);
	return !errno;
}

/* Once open it stays so, for a peer may repeat its last message long after our id has gone. */
static int station_open(void)
{
	int error;

	if (station.context || (make_objects() && start_listening()))
		return 0;
	error = -errno;
	/* Closing the context destroys its objects. */
	if (station.context)
		ibv_close_device(station.context);
	free(station.letters);
	station = (struct station){ 0 };
	return error;
}

static bool has_network(void)
{
	struct ifaddrs *entries, *entry;

	if (getifaddrs(&entries))
		return false;
	for (entry = entries; entry; entry = entry->ifa_next)
		if (entry->ifa_flags & IFF_UP && !(entry->ifa_flags & IFF_LOOPBACK))
			break;
	freeifaddrs(entries);
	return entry;
}

void wire_listen(const struct service *service, void **result)
{
	struct door *door;
	int error;

	*result = NULL;
	if (address_is_loopback(&service->address) || !has_network())
		return;
	error = station_open();
	door = error ? NULL : malloc(sizeof(*door));
	if (!door) {
		anyverbs_log(ANYVERBS_LOG_WARN, "librdmacm: only this host can connect to %s: %s",
			     address_text(&service->address).text,
			     error ? anyverbs_last_error() : "out of memory");
		return;
	}
	door->service = *service;
	list_append(&doors, &door->node);
	*result = door;
}

static void wire_close(void *argument)
{
	struct door *door = argument;

	if (door)
		list_remove(&door->node);
	free(door);
}

int wire_reach(const union address *source, const union address *destination, struct peer **peer)
{
	int error = station_open();
	struct host *host = error ? NULL : host_get(source, destination);

	if (!host)
		return error ? error : -ENOMEM;
	*peer = &host->peer;
	return 0;
}

/* soft0 has cut the child's context off, and the loop closes the channel. */
static void wire_forget(void)
{
	list_remove(&hosts);
	list_remove(&doors);
	station.context = NULL;
	station.qp = NULL;
	station.mr = NULL;
}

const struct carrier wire_carrier = {
	.close = wire_close,
	.send = wire_send,
	.release = wire_release,
	.forget = wire_forget,
};
