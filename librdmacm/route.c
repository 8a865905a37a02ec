/* SPDX-License-Identifier: BSD-2-Clause */
/* Binding, resolving and listening: where an address chooses the id's back end. */
#include "librdmacm/cm.h"

/* How often to draw a port for a wildcard before giving up on one that both back ends have free. */
#define PORT_DRAWS 32

static int check_family(const union address *address, const char *which, int error)
{
	if (address_size(address))
		return 0;
	return cm_fail(error,
		       "the %s is NULL, or its family (%d) is not AF_INET, AF_INET6 or AF_IB",
		       which, address->any.sa_family);
}

static int explain_bind(int error, const union address *address)
{
	const char *cause = strerror(-error);

	if (error == -EADDRINUSE)
		cause = "another id has that address and port";
	else if (error == -EADDRNOTAVAIL && address_is_wildcard(address))
		cause = "another id has that port, or no port is free";
	else if (error == -EADDRNOTAVAIL)
		cause = "it is no address of this host, or a wildcard id has that port";
	else if (error == -ENODEV)
		cause = "no usable RDMA device has that address";
	else if (error == -EAFNOSUPPORT)
		cause = "AF_IB needs an InfiniBand device of the kernel";
	else if (error == -EINVAL && address->any.sa_family == AF_INET6)
		cause = "a link-local address needs its sin6_scope_id";
	else if (error == -EACCES && address_port(address) &&
		 address_port(address) < IPPORT_RESERVED)
		cause = "a port below 1024 needs CAP_NET_BIND_SERVICE";
	else if (error == -EACCES)
		return cm_refused(error, "bind");
	return cm_fail(-error, "cannot bind to %s: %s", address_text(address).text, cause);
}

/* A device of the kernel keeps its own addresses. The software device has all the others. */
static const struct cm_backend *backend_at(const struct cm_id *id, const union address *local)
{
	if (!id->second)
		return id->backend;
	if (local->any.sa_family == AF_IB)
		return &kernel_backend;
	if (address_is_loopback(local) || !kernel_serves(id, local))
		return &soft_backend;
	return &kernel_backend;
}

static const struct cm_backend *backend_towards(const struct cm_id *id, const union address *source,
						const union address *destination)
{
	union address routed;

	if (!id->second)
		return id->backend;
	if (address_size(source) && !address_is_wildcard(source))
		return backend_at(id, source);
	if (destination->any.sa_family == AF_IB || address_route_source(destination, &routed))
		return &kernel_backend;
	return backend_at(id, &routed);
}

/* The software back end goes first, because only its binding can be undone. */
static int bind_both(struct cm_id *id, const union address *wildcard)
{
	int draws = address_port(wildcard) ? 1 : PORT_DRAWS, error;

	do {
		union address drawn = *wildcard;

		error = soft_backend.bind(id, wildcard);
		if (error)
			return error;
		soft_backend.query(id);
		address_set_port(&drawn, ntohs(rdma_get_src_port(&id->public)));
		error = kernel_backend.bind(id, &drawn);
		if (error) {
			soft_unbind(id);
			soft_backend.query(id);
		}
	} while ((error == -EADDRINUSE || error == -EADDRNOTAVAIL) && --draws);
	return error;
}

static int bind_id(struct cm_id *id, const union address *address)
{
	int error;

	if (cm_id_advance(id, STAGE_IDLE, STAGE_BOUND, "an id that has no address"))
		return -1;
	if (id->second && address_is_wildcard(address) && address->any.sa_family != AF_IB) {
		error = bind_both(id, address);
	} else {
		const struct cm_backend *backend = backend_at(id, address);

		error = backend->bind(id, address);
		if (!error)
			cm_id_choose(id, backend);
	}
	if (error)
		id->stage = STAGE_IDLE;
	else
		error = id->backend->query(id);
	return error ? explain_bind(error, address) : 0;
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
	union address address = address_from(addr);

	if (cm_enter_id(__func__, id) || check_family(&address, "address", EINVAL))
		return -1;
	return bind_id(to_id(id), &address);
}

static int explain_resolve(int error, const union address *source, const union address *destination)
{
	if (error == -ENETUNREACH || error == -EHOSTUNREACH)
		return cm_fail(-error, "this host has no route to %s",
			       address_text(destination).text);
	if (error == -EINVAL)
		return cm_fail(EINVAL,
			       "cannot resolve %s: the source must be of the same family, and a "
			       "link-local address needs its sin6_scope_id",
			       address_text(destination).text);
	if (address_size(source) || error == -EAFNOSUPPORT)
		return explain_bind(error, address_size(source) ? source : destination);
	return cm_fail(-error, "cannot resolve %s: %s", address_text(destination).text,
		       error == -EADDRNOTAVAIL ? "no port is free" : strerror(-error));
}

int rdma_resolve_addr(struct rdma_cm_id *public, struct sockaddr *src_addr,
		      struct sockaddr *dst_addr, int timeout_ms)
{
	union address source = address_from(src_addr), destination = address_from(dst_addr);
	struct cm_id *id = to_id(public);
	enum cm_stage before;
	bool synchronous;
	int error;

	if (cm_enter_id(__func__, public) || check_family(&destination, "destination", EINVAL) ||
	    (source.any.sa_family && check_family(&source, "source", EINVAL)))
		return -1;
	before = id->stage;
	if (before != STAGE_IDLE && before != STAGE_BOUND)
		return cm_id_out_of_turn(id, "an id that is at most bound");
	if (before == STAGE_BOUND)
		source = address_from(NULL);
	cm_id_choose(id, backend_towards(id, &source, &destination));
	memcpy(&public->route.addr.dst_storage, &destination, sizeof(destination));
	synchronous = id->synchronous;
	id->stage = STAGE_ADDRESS;
	error = id->backend->resolve_address(id, &source, &destination, timeout_ms);
	if (!error)
		return synchronous ? cm_complete(id) : 0;
	id->stage = before;
	return explain_resolve(error, &source, &destination);
}

int rdma_resolve_route(struct rdma_cm_id *public, int timeout_ms)
{
	struct cm_id *id = to_id(public);
	bool synchronous;
	int error;

	if (cm_enter_id(__func__, public))
		return -1;
	if (!timeout_ms)
		return cm_fail(EINVAL, "the timeout is 0");
	if (cm_id_advance(id, STAGE_ADDRESS, STAGE_ROUTE, "a resolved address"))
		return -1;
	synchronous = id->synchronous;
	error = id->backend->resolve_route(id, timeout_ms);
	if (!error)
		return synchronous ? cm_complete(id) : 0;
	id->stage = STAGE_ADDRESS;
	if (error == -EINVAL)
		return cm_fail(EINVAL, "the address is not resolved: wait for "
				       "RDMA_CM_EVENT_ADDR_RESOLVED");
	return cm_refused(error, "resolve the route");
}

int rdma_listen(struct rdma_cm_id *public, int backlog)
{
	static const union address wildcard = { .v4.sin_family = AF_INET };
	struct cm_id *id = to_id(public);
	union address address;
	int error;

	if (cm_enter_id(__func__, public) || (id->stage == STAGE_IDLE && bind_id(id, &wildcard)) ||
	    cm_id_advance(id, STAGE_BOUND, STAGE_LISTENING, "an id that is at most bound"))
		return -1;
	error = id->backend->listen(id, backlog);
	if (!error && id->second) {
		error = id->second->listen(id, backlog);
		if (error)
			soft_stop_listening(id);
	}
	if (!error)
		return 0;
	id->stage = STAGE_BOUND;
	if (error != -EADDRINUSE && error != -EADDRNOTAVAIL)
		return cm_refused(error, "listen");
	address = address_from(rdma_get_local_addr(public));
	return cm_fail(-error, "cannot listen on %s: another id shares that port",
		       address_text(&address).text);
}
