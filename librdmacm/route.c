/* SPDX-License-Identifier: BSD-2-Clause */
/* Binding, resolving and listening: where an address chooses the id's back end. */
#include "librdmacm/cm.h"

/* How many ephemeral ports a wildcard tries, for one that every back end has free. */
#define MAX_PORT_TRIES 32

static int check_family(const union address *address, const char *which)
{
	if (address_size(address))
		return 0;
	return cm_fail(EINVAL,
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
		return cm_fail_action(error, "bind");
	return cm_fail(-error, "cannot bind to %s: %s", address_text(address).text, cause);
}

static const struct cm_backend *backend_at(const struct cm_id *id, const union address *local)
{
	unsigned int left = id->backends;
	const struct cm_backend *backend;

	while ((backend = cm_backend_first(left)) != id->backend &&
	       !backend->has_address(id, local))
		left &= ~cm_backend_bit(backend);
	return backend;
}

static const struct cm_backend *backend_towards(const struct cm_id *id, const union address *source,
						const union address *destination)
{
	const struct cm_backend *first = cm_backend_first(id->backends);
	union address routed;

	if (first == id->backend)
		return first;
	if (address_size(source) && !address_is_wildcard(source))
		return backend_at(id, source);
	if (destination->any.sa_family == AF_IB || address_route_source(destination, &routed))
		return first;
	return backend_at(id, &routed);
}

/* In place of port 0, the others take the port that the last back end has chosen. */
static int bind_wildcard(struct cm_id *id, const union address *wildcard)
{
	int tries = address_port(wildcard) ? 1 : MAX_PORT_TRIES, error;

	do {
		unsigned int bound = cm_backend_bit(id->backend);
		const struct cm_backend *backend;
		union address chosen = *wildcard;

		error = id->backend->bind(id, wildcard);
		if (error)
			return error;
		id->backend->query(id);
		address_set_port(&chosen, ntohs(rdma_get_src_port(&id->public)));
		for_each_backend(backend, id->backends & ~bound) {
			error = backend->bind(id, &chosen);
			if (error)
				break;
			bound |= cm_backend_bit(backend);
		}
		if (!error)
			return 0;
		for_each_backend(backend, bound)
			backend->unbind(id);
		id->backend->query(id);
	} while ((error == -EADDRINUSE || error == -EADDRNOTAVAIL) && --tries);
	return error;
}

int cm_bind_addr(struct cm_id *id, const struct sockaddr *given)
{
	union address address = address_from(given);
	int error = check_family(&address, "address");

	error = error ?: cm_id_change_state(id, ID_IDLE, ID_BOUND, "an id that has no address");
	if (error)
		return error;
	if (id->backends != cm_backend_bit(id->backend) && address_is_wildcard(&address) &&
	    address.any.sa_family != AF_IB) {
		error = bind_wildcard(id, &address);
	} else {
		const struct cm_backend *backend = backend_at(id, &address);

		error = backend->bind(id, &address);
		if (!error)
			cm_id_choose(id, backend);
	}
	if (error)
		id->state = ID_IDLE;
	else
		error = id->backend->query(id);
	return error ? explain_bind(error, &address) : 0;
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
	return cm_result(cm_enter_id(__func__, id) ?: cm_bind_addr(to_id(id), addr));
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
	if (error == -EADDRNOTAVAIL && destination->any.sa_family == AF_INET6 &&
	    IN6_IS_ADDR_V4MAPPED(&destination->v6.sin6_addr))
		return cm_fail(EADDRNOTAVAIL, "cannot resolve %s: give an IPv4 address as AF_INET",
			       address_text(destination).text);
	if (address_size(source) || error == -EAFNOSUPPORT)
		return explain_bind(error, address_size(source) ? source : destination);
	return cm_fail(-error, "cannot resolve %s: %s", address_text(destination).text,
		       error == -EADDRNOTAVAIL ? "no port is free" : strerror(-error));
}

int cm_resolve_addr(struct cm_id *id, const struct sockaddr *src_addr,
		    const struct sockaddr *dst_addr, int timeout_ms)
{
	union address source = address_from(src_addr), destination = address_from(dst_addr);
	enum cm_id_state before;
	bool synchronous;
	int error = check_family(&destination, "destination");

	if (!error && source.any.sa_family)
		error = check_family(&source, "source");
	if (error)
		return error;
	before = id->state;
	if (before != ID_IDLE && before != ID_BOUND)
		return cm_id_wrong_state(id, "an id that is at most bound");
	if (before == ID_BOUND)
		source = address_from(NULL);
	cm_id_choose(id, backend_towards(id, &source, &destination));
	memcpy(&id->public.route.addr.dst_storage, &destination, sizeof(destination));
	synchronous = id->synchronous;
	id->state = ID_ADDR_QUERY;
	error = id->backend->resolve_address(id, &source, &destination, timeout_ms);
	if (!error)
		return synchronous ? cm_complete(id) : 0;
	id->state = before;
	return explain_resolve(error, &source, &destination);
}

int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr, struct sockaddr *dst_addr,
		      int timeout_ms)
{
	int error = cm_enter_id(__func__, id);

	return cm_result(error ?: cm_resolve_addr(to_id(id), src_addr, dst_addr, timeout_ms));
}

int cm_resolve_route(struct cm_id *id, int timeout_ms)
{
	bool synchronous;
	int error;

	if (!timeout_ms)
		return cm_fail(EINVAL, "the timeout is 0");
	error = cm_id_change_state(id, ID_ADDR_QUERY, ID_ROUTE_QUERY, "a resolved address");
	if (error)
		return error;
	synchronous = id->synchronous;
	error = id->backend->resolve_route(id, timeout_ms);
	if (!error)
		return synchronous ? cm_complete(id) : 0;
	id->state = ID_ADDR_QUERY;
	if (error == -EINVAL)
		return cm_fail(EINVAL, "the address is not resolved: wait for "
				       "RDMA_CM_EVENT_ADDR_RESOLVED");
	return cm_fail_action(error, "resolve the route");
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
	return cm_result(cm_enter_id(__func__, id) ?: cm_resolve_route(to_id(id), timeout_ms));
}

static int listen_all(struct cm_id *id, int backlog)
{
	const struct cm_backend *backend;
	unsigned int listening = 0;
	int error = 0;

	for_each_backend(backend, id->backends) {
		error = backend->listen(id, backlog);
		if (error)
			break;
		listening |= cm_backend_bit(backend);
	}
	if (error)
		for_each_backend(backend, listening)
			backend->unlisten(id);
	return error;
}

static int cm_listen(struct cm_id *id, int backlog)
{
	static const union address wildcard = { .v4.sin_family = AF_INET };
	union address address;
	int error;

	error = id->state == ID_IDLE ? cm_bind_addr(id, &wildcard.any) : 0;
	error = error
			?: cm_id_change_state(id, ID_BOUND, ID_LISTENING,
					      "an id that is at most bound");
	if (error)
		return error;
	error = listen_all(id, backlog);
	if (!error)
		return 0;
	id->state = ID_BOUND;
	if (error != -EADDRINUSE && error != -EADDRNOTAVAIL)
		return cm_fail_action(error, "listen");
	address = address_from(rdma_get_local_addr(&id->public));
	return cm_fail(-error, "cannot listen on %s: another id shares that port",
		       address_text(&address).text);
}

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	return cm_result(cm_enter_id(__func__, id) ?: cm_listen(to_id(id), backlog));
}
