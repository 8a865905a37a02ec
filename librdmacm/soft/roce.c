/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The link to other hosts: standard MADs on QP 1. Every process of this host receives all of them,
 * and must pick out its own.
 */
#include "librdmacm/soft/gsi.h"
#include "librdmacm/soft/probe.h"
#include "librdmacm/soft/roce.h"
#include "librdmacm/soft/soft.h"
#include "util/net_wait.h"
#include "util/route.h"
#include "util/soft_join.h"

/* IP, UDP, and the longest headers of a packet with a payload. */
#define OVERHEAD_IPV4 (20 + 8 + 36)
#define OVERHEAD_IPV6 (40 + 8 + 36)

/* Long enough for every running process to see the MAD, and over before it is sent again. */
#define KEEP_ANSWERS_MS 500
/* An address that has gone and come back may have another GID index. */
#define KEEP_AH_MS 500

/* Another host, as seen from one GID of ours. */
struct roce_peer {
	struct peer peer;
	struct hash_node node;
	struct gsi_agent *gsi;
	union address local;
	union address remote;
	struct ibv_ah *ah; /* made for the first MAD to it */
	uint64_t ah_made_at;
	struct prober prober;
};

struct roce_listener {
	struct hash_node node;
	struct service service;
	struct bind_lock lock;
};

static struct hash peers;     /* by the remote address */
static struct hash listeners; /* by service ID */
static uint32_t process;      /* our ID, once we have a GSI agent */
static struct bind_lock answers;
static struct timer answers_timer;

static int try_address(const struct soft_port *port, uint8_t gid_index, const union address *remote,
		       uint16_t dlid)
{
	union ibv_gid gid = address_to_gid(remote);
	struct ibv_ah_attr attr = soft_port_ah_attr(port, gid_index, &gid);
	struct ibv_pd *pd = ibv_alloc_pd(port->device->cm->context);
	struct ibv_ah *ah;
	int error;

	attr.dlid = dlid ?: attr.dlid;
	ah = pd ? ibv_create_ah(pd, &attr) : NULL;
	error = ah ? 0 : -errno;
	if (ah)
		ibv_destroy_ah(ah);
	if (pd)
		ibv_dealloc_pd(pd);
	return error;
}

int roce_check_route(const struct soft_port *port, uint8_t gid_index, const union address *remote)
{
	return try_address(port, gid_index, remote, 0);
}

int roce_join(const struct soft_port *port, uint8_t gid_index, const union address *group)
{
	return try_address(port, gid_index, group, SOFT_JOIN_DLID);
}

enum ibv_mtu roce_path_mtu(const union address *remote, enum ibv_mtu most)
{
	int overhead = remote->any.sa_family == AF_INET ? OVERHEAD_IPV4 : OVERHEAD_IPV6;
	int mtu = route_query_mtu(NULL, &remote->any, NULL);

	while (mtu >= 0 && most > IBV_MTU_256 && (128 << most) + overhead > mtu)
		most--;
	return most;
}

uint8_t roce_hop_limit(const union address *remote)
{
	int fd = socket(remote->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0),
	    limit = SOFT_HOP_LIMIT;
	bool ipv4 = remote->any.sa_family == AF_INET;

	if (fd < 0)
		return limit;
	/* This looks the route up, and sends nothing. */
	if (!NOCANCEL(connect(fd, &remote->any, address_size(remote))))
		getsockopt(fd, ipv4 ? IPPROTO_IP : IPPROTO_IPV6, ipv4 ? IP_TTL : IPV6_UNICAST_HOPS,
			   &limit, &(socklen_t){ sizeof(limit) });
	close_nocancel(fd);
	return limit;
}

static bool gid_equal(const union address *a, const union address *b)
{
	union ibv_gid first = address_to_gid(a), second = address_to_gid(b);

	return !memcmp(first.raw, second.raw, sizeof(first.raw));
}

static uint64_t key_of(const union address *remote)
{
	return be64toh(address_to_gid(remote).global.interface_id);
}

static struct roce_peer *roce_peer_get(struct gsi_agent *gsi, const union address *local,
				       const union address *remote)
{
	uint64_t key = key_of(remote);
	struct roce_peer *host;

	hash_for_each(host, &peers, key, node)
	{
		if (address_same_host(&host->local, local) &&
		    address_same_host(&host->remote, remote))
			return host;
	}
	host = malloc(sizeof(*host));
	if (!host)
		return NULL;
	*host = (struct roce_peer){
		.peer = { .link = &roce_link,
			  .local_process = process,
			  .scope = address_scope(local) ?: address_scope(remote),
			  .wait_ms = max(net_wait_ms(), 0) },
		.gsi = gsi,
		.local = *local,
		.remote = *remote,
	};
	list_init(&host->peer.connections);
	prober_init(&host->prober, &host->peer);
	hash_add(&peers, &host->node, key);
	return host;
}

static void roce_release(struct peer *peer)
{
	struct roce_peer *host = container_of(peer, struct roce_peer, peer);

	if (host->ah)
		ibv_destroy_ah(host->ah);
	timer_cancel(&host->prober.timer);
	hash_remove(&peers, &host->node);
	free(host);
}

static void roce_send(struct peer *peer, const uint8_t mad[MAD_SIZE], bool droppable)
{
	struct roce_peer *host = container_of(peer, struct roce_peer, peer);

	if (!host->ah || loop_now_ns() - host->ah_made_at > KEEP_AH_MS * NS_PER_MS) {
		if (host->ah)
			ibv_destroy_ah(host->ah);
		host->ah = gsi_create_ah(host->gsi, &host->local, &host->remote);
		host->ah_made_at = loop_now_ns();
	}
	if (host->ah)
		gsi_send(host->gsi, host->ah, mad);
}

static void release_answers(struct timer *timer)
{
	port_space_release(&answers);
}

/* Of all the processes that see a @message which is nobody's, one answers. */
static bool claim_answer(const struct roce_peer *host, const struct mad *message)
{
	timer_set(&answers_timer, KEEP_ANSWERS_MS);
	return port_space_lock_answer(&answers, &host->remote, message->local_comm_id);
}

/* A listener at that very address must be one that could not have the UDP port. */
static void refuse_request(struct roce_peer *host, const struct mad *request,
			   const union address *destination)
{
	uint16_t space = request->service_id >> 16;
	bool sidr = request->kind == MAD_SIDR_REQ;
	struct mad answer = {
		.kind = sidr ? MAD_SIDR_REP : MAD_REJ,
		.transaction = request->transaction,
		.service_id = request->service_id,
		.remote_comm_id = request->local_comm_id,
		.status = sidr ? SIDR_UNSUPPORTED : REJ_INVALID_SERVICE_ID,
	};
	uint8_t bytes[MAD_SIZE];

	if (handshake_port_is_down(request, true) || !claim_answer(host, request))
		return;
	if (port_space_has_listener_at(space, destination))
		answer.vendor_options = MAD_LISTENER_IS_LOCAL;
	else if (!request->scope && port_space_has_listener(space, address_port(destination)))
		answer.status = sidr ? SIDR_REJECT : REJ_CONSUMER_DEFINED;
	mad_encode(&answer, bytes);
	roce_send(&host->peer, bytes, true);
}

/* A request is its listener's to answer. */
static void roce_receive_request(const struct mad *request, struct roce_peer *host,
				 const uint8_t *mad)
{
	const struct roce_listener *listener;
	union address source, destination;
	struct connection *connection;
	struct soft_id *soft;

	/* The addresses in its private data must be those of the packet. */
	if (!mad_get_addresses(request, &source, &destination) ||
	    !gid_equal(&source, &host->remote) || !gid_equal(&destination, &host->local))
		return;
	hash_for_each(listener, &listeners, request->service_id, node)
	{
		if (service_matches(&listener->service, &host->local))
			break;
	}
	if (!listener && !handshake_find_passive(&host->peer, request->local_comm_id)) {
		if (!port_space_request_has_owner(request->service_id >> 16, &destination,
						  &host->remote, request->local_comm_id))
			refuse_request(host, request, &destination);
		return;
	}
	handshake_receive(&host->peer, mad);
	connection = handshake_find_passive(&host->peer, request->local_comm_id);
	if (!connection || connection->state != REQ_RECEIVED)
		return;
	soft = container_of(connection, struct soft_id, connection);
	if (!soft->bind_lock.count)
		port_space_lock_request(&soft->bind_lock, &host->remote, request->local_comm_id);
}

/* A DREQ is answered even if its connection is not known: by its process, while that lives. */
static bool is_ours_to_answer(const struct roce_peer *host, const struct mad *dreq)
{
	if (process == PROCESS_UNLOCKED ||
	    !((dreq->remote_comm_id ^ process) & PROCESS_PREFIX_MASK))
		return true;
	return !port_space_comm_id_has_owner(dreq->remote_comm_id) && claim_answer(host, dreq);
}

/* It is about that host, whichever of our addresses has asked. */
static void roce_receive_answer(const union address *remote, const struct probe *probe)
{
	uint64_t key = key_of(remote);
	struct roce_peer *host = hash_find(&peers, key, struct roce_peer, node), *next;

	for (; host; host = next) {
		next = hash_entry_from(host->node.next, key, offsetof(struct roce_peer, node));
		if (address_same_host(&host->remote, remote))
			prober_take_answer(&host->prober, probe);
		if (list_empty(&host->peer.connections))
			roce_release(&host->peer);
	}
}

/* Every port's agent gets a copy, and the port that has the address answers. */
static bool is_for_other_port(const struct soft_port *port, const union address *local)
{
	uint8_t gid_index;
	const struct soft_port *owner =
		soft_port_next(soft_port_next(NULL)) ? soft_port_find(local, &gid_index) : port;

	return owner && owner != port && owner->gsi;
}

static void roce_receive(struct soft_port *port, const union address *local,
			 const union address *remote, const uint8_t mad[MAD_SIZE])
{
	struct roce_peer *host;
	struct probe probe;
	struct mad message;

	if (is_for_other_port(port, local))
		return;
	if (probe_decode(mad, &probe) && probe.is_response)
		roce_receive_answer(remote, &probe);
	host = mad_decode(mad, &message) ? roce_peer_get(port->gsi, local, remote) : NULL;
	if (!host)
		return;
	message.scope = host->peer.scope;
	if (message.kind == MAD_REQ || message.kind == MAD_SIDR_REQ)
		roce_receive_request(&message, host, mad);
	else if (message.kind != MAD_DREQ || is_ours_to_answer(host, &message))
		handshake_receive(&host->peer, mad);
	prober_note_mad(&host->prober);
	if (list_empty(&host->peer.connections))
		roce_release(&host->peer);
}

static int open_gsi(struct soft_port *port)
{
	int error = gsi_open(port, roce_receive);

	if (error || process)
		return error;
	process = port_space_lock_process();
	answers = (struct bind_lock){ 0 };
	answers_timer = (struct timer){ LIST_INIT(answers_timer.node), 0, release_answers };
	return 0;
}

/* One port that cannot reach the network keeps no other from it. */
static int open_every_gsi(void)
{
	struct soft_port *port;
	int result = -ENODEV;

	for_each_soft_port(port) {
		int error = open_gsi(port);

		result = result ? error : 0;
	}
	return result;
}

static int roce_listen(struct soft_port *port, const struct service *service, void **result)
{
	int error = port ? open_gsi(port) : open_every_gsi();
	struct roce_listener *listener = error ? NULL : calloc(1, sizeof(*listener));

	if (!listener)
		return error ?: -ENOMEM;
	error = port_space_lock_network(&listener->lock, service);
	if (error) {
		free(listener);
		return error;
	}
	listener->service = *service;
	hash_add(&listeners, &listener->node, service_id(service->space, &service->address));
	*result = listener;
	return 0;
}

static void roce_unlisten(void *argument)
{
	struct roce_listener *listener = argument;

	hash_remove(&listeners, &listener->node);
	port_space_release(&listener->lock);
	free(listener);
}

static int roce_connect(struct soft_port *port, const struct service *source,
			const union address *destination, struct peer **peer)
{
	int error = open_gsi(port);
	struct roce_peer *host;

	if (error)
		return error;
	host = roce_peer_get(port->gsi, &source->address, destination);
	if (!host)
		return -ENOMEM;
	prober_note_request(&host->prober);
	*peer = &host->peer;
	return 0;
}

/* The GSI agents go with the parent's devices. */
static void roce_after_fork(void)
{
	peers = listeners = (struct hash){ 0 };
	process = 0;
}

const struct link_ops roce_link = {
	.lossy = true,
	.listen = roce_listen,
	.unlisten = roce_unlisten,
	.connect = roce_connect,
	.send = roce_send,
	.release = roce_release,
	.after_fork = roce_after_fork,
};
