// SPDX-License-Identifier: BSD-2-Clause
/* The wire's life: settings, the first use that opens it, routes, and the QPs that take it. */
#include <netinet/udp.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>

#include "providers/soft/wire/wire.h"

static struct list wires = LIST_INIT(wires);
static pthread_mutex_t wires_lock = PTHREAD_MUTEX_INITIALIZER;

static void quieten(struct flow *flow)
{
	outbound_forget(flow);
	timer_stop(&flow->in.timer);
	list_remove(&flow->in.debt);
}

static void wire_close(struct node *node, struct extension *extension)
{
	struct wire *wire = node->wire;
	struct qp *qp;

	/* A child has one thread, and the lock may be that of a thread which it lacks. */
	if (node->inherited)
		pthread_mutex_init(&wires_lock, NULL);
	pthread_mutex_lock(&wires_lock);
	list_remove(&wire->member);
	pthread_mutex_unlock(&wires_lock);
	list_for_each(qp, &node->all_qps, member)
		if (qp->flow)
			quieten(qp->flow);
	timer_stop(&wire->tick);
	group_leave(wire);
	for (int i = 0; i < 2 * OUTLETS; i++)
		if (wire->outlets[i / OUTLETS][i % OUTLETS].fd >= 0)
			close(wire->outlets[i / OUTLETS][i % OUTLETS].fd);
	if (node->spool && !node->inherited)
		munmap(node->spool, sizeof(*node->spool));
	if (node->spool)
		close(node->spool_fd);
	node->spool = NULL;
	node->wire = NULL;
	node->wire_busy = false;
	free(wire);
}

/* A program may exit as soon as it has its last message, whose sender is still owed an answer. */
static __attribute__((destructor)) void pay_before_exit(void)
{
	struct wire *wire;

	if (pthread_mutex_trylock(&wires_lock))
		return;
	/* The next tick pays. exit() may come from a signal handler, so take no node's lock. */
	list_for_each(wire, &wires, member)
		for (int i = 0; i < 200 && atomic_load(&wire->withholding); i++)
			usleep(1000);
	pthread_mutex_unlock(&wires_lock);
}

/* Returns the index of the variable's value in @words, 0 if it has none, or a negative errno. */
static int read_choice(const char *name, const char *const *words, int count, const char *all)
{
	const char *text = secure_getenv(name);

	for (int i = 0; i < count; i++)
		if (!text || !*text || !strcasecmp(text, words[i]))
			return i;
	return anyverbs_fail(EINVAL, "%s is \"%.40s\", but must be %s", name, text, all);
}

static int wire_start(struct node *node)
{
	struct wire *wire;
	int error = node_check_owner(node);

	if (error || node->wire)
		return error;
	if (node->net_forbidden)
		return anyverbs_fail(ENETUNREACH,
				     "ANYVERBS_NET is off, so soft0 reaches no other host");
	wire = calloc(1, sizeof(*wire));
	if (!wire)
		return anyverbs_fail(ENOMEM, "no memory for the buffers of the network");
	node->wire = wire;
	wire->node = node;
	wire->extension.close = wire_close;
	memset(wire->outlets, -1, sizeof(wire->outlets));
	list_init(&wire->member);
	input_init(wire);
	error = group_join(wire);
	if (!error) {
		node->spool =
			shared_create("anyverbs-spool", sizeof(*node->spool), &node->spool_fd);
		error = node->spool ? 0 : fail_system("make the buffers of the network");
	}
	if (error) {
		wire_close(node, &wire->extension);
		return error;
	}
	/* A kernel that lacks the option would send a train as one packet. */
	wire->may_segment =
		!node->offload_forbidden &&
		!setsockopt(wire->group.own.fd, IPPROTO_UDP, UDP_SEGMENT, &(int){ 0 }, sizeof(int));
	list_append(&node->extensions, &wire->extension.member);
	pthread_mutex_lock(&wires_lock);
	list_append(&wires, &wire->member);
	pthread_mutex_unlock(&wires_lock);
	return 0;
}

int wire_open(struct node *node)
{
	enum {
		ON,
		OFF,
		LISTEN
	};
	static const char *const words[] = { [ON] = "on", [OFF] = "off", [LISTEN] = "listen" };
	int net = read_choice("ANYVERBS_NET", words, 3, "on, off or listen");
	int offload = net < 0 ? net : read_choice("ANYVERBS_NET_OFFLOAD", words, 2, "on or off");

	if (offload < 0)
		return offload;
	node->net_forbidden = net == OFF;
	node->offload_forbidden = offload == OFF;
	return capture_open(node) ?: net == LISTEN ? wire_start(node) : 0;
}

/* Asks the routing table; nothing is sent. Returns the room for a payload, or a negative errno. */
static int measure_route(const struct node *node, const struct path *path)
{
	struct route route = route_of(node, path, 0);
	bool ipv4 = gid_is_ipv4(&path->gid);
	union inet_address from, to;
	socklen_t from_size = inet_address_of(&from, &route.envelope.source, 0, route.ifindex);
	socklen_t to_size = inet_address_of(&to, &path->gid, ROCE_PORT, route.ifindex);
	int fd = socket(to.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0), mtu, result;
	socklen_t size = sizeof(mtu);

	if (fd < 0)
		return fail_system("make a UDP socket");
	/* An IPv6 address is not ours to bind for its first second, but soon will be. */
	if (!ipv4)
		set_option(fd, IPPROTO_IP, IP_FREEBIND, 1);
	if (bind(fd, &from.any, from_size) || connect(fd, &to.any, to_size) ||
	    getsockopt(fd, ipv4 ? IPPROTO_IP : IPPROTO_IPV6, ipv4 ? IP_MTU : IPV6_MTU, &mtu, &size))
		result = anyverbs_fail(
			ENETUNREACH,
			"there is no route to ah_attr.grh.dgid %s from sgid_index %u (%s): %m",
			anyverbs_gid_text(&path->gid).text, path->sgid_index,
			anyverbs_gid_text(&route.envelope.source).text);
	else
		result = max(mtu - MOST_OVERHEAD - MOST_ENVELOPE + (ipv4 ? 20 : 0), 0);
	close(fd);
	return result;
}

static int connect_qp(struct qp *qp)
{
	int room = measure_route(qp->node, &qp->path);

	if (room < 0)
		return room;
	if (qp->type != IBV_QPT_RC && qp->type != IBV_QPT_UC)
		return anyverbs_fail(EOPNOTSUPP, "soft0 cannot connect a QP of %s to another host",
				     anyverbs_name(ANYVERBS_NAMES_QP_TYPE, qp->type));
	qp->flow = calloc(1, sizeof(*qp->flow));
	if (!qp->flow)
		return anyverbs_fail(ENOMEM, "no memory for the connection");
	/* The port shows the local link's MTU. The peer's route has the same limit as ours. */
	while (qp->mtu > IBV_MTU_256 && mtu_bytes(qp->mtu) > (uint32_t)room)
		qp->mtu--;
	qp->flow->qp = qp;
	outbound_init(qp->flow);
	inbound_init(qp->flow);
	return 0;
}

static void forget(struct qp *qp)
{
	outbound_forget(qp->flow);
}

/* The verb's node_enter() has paid what was owed. */
static void disconnect(struct qp *qp)
{
	quieten(qp->flow);
	free(qp->flow);
	qp->flow = NULL;
}

static const struct link_ops wire_link = {
	.connect = connect_qp,
	.transmit = outbound_transmit,
	.forget = forget,
	.disconnect = disconnect,
};

int wire_route(struct node *node, const struct path *path, const struct link_ops **link)
{
	struct route route = route_of(node, path, 0);
	int error = node->net_forbidden ? 0 : measure_route(node, path);

	if (error >= 0)
		error = wire_start(node);
	if (error)
		return error;
	*link = &wire_link;
	return outlet_for(node->wire, &route) ? 0 : fail_system("make a UDP socket");
}

int wire_prepare_manager(struct node *node)
{
	if (node->manager)
		return anyverbs_fail(EBUSY, "the context has a QP with source_qpn 1 already");
	return wire_start(node);
}
