/* SPDX-License-Identifier: BSD-2-Clause */
/* Names to addresses. */
#include <netdb.h>

#include "librdmacm/cm.h"

#define KNOWN_FLAGS (RAI_PASSIVE | RAI_NUMERICHOST | RAI_NOROUTE | RAI_FAMILY | RAI_SA | RAI_DNS)

void rdma_freeaddrinfo(struct rdma_addrinfo *res)
{
	while (res) {
		struct rdma_addrinfo *next = res->ai_next;

		free(res->ai_src_addr);
		free(res->ai_dst_addr);
		free(res->ai_src_canonname);
		free(res->ai_dst_canonname);
		free(res->ai_route);
		free(res->ai_connect);
		free(res);
		res = next;
	}
}

static bool store_address(struct sockaddr **place, socklen_t *length, const union address *address)
{
	union address *copy;

	if (!address || !address_size(address))
		return true;
	copy = malloc(sizeof(*copy));
	if (!copy)
		return false;
	*copy = *address;
	*place = &copy->any;
	*length = address_size(address);
	return true;
}

/* Either of the QP type and the port space implies the other. */
static void default_service(struct rdma_addrinfo *info)
{
	bool datagram = info->ai_port_space == RDMA_PS_UDP || info->ai_port_space == RDMA_PS_IPOIB;

	if (!info->ai_qp_type)
		info->ai_qp_type = datagram ? IBV_QPT_UD : IBV_QPT_RC;
	if (info->ai_port_space)
		return;
	if (info->ai_qp_type == IBV_QPT_UD)
		info->ai_port_space = RDMA_PS_UDP;
	else
		info->ai_port_space = info->ai_qp_type == IBV_QPT_RC ? RDMA_PS_TCP : RDMA_PS_IB;
}

int cm_addrinfo_append(struct rdma_addrinfo **list, const struct rdma_addrinfo *hints,
		       const union address *source, const union address *destination)
{
	struct rdma_addrinfo *info = calloc(1, sizeof(*info));

	if (!info || !store_address(&info->ai_src_addr, &info->ai_src_len, source) ||
	    !store_address(&info->ai_dst_addr, &info->ai_dst_len, destination)) {
		rdma_freeaddrinfo(info);
		return -ENOMEM;
	}
	info->ai_flags = hints->ai_flags;
	info->ai_qp_type = hints->ai_qp_type;
	info->ai_port_space = hints->ai_port_space;
	info->ai_family = hints->ai_family;
	if (info->ai_dst_addr || info->ai_src_addr)
		info->ai_family =
			(info->ai_dst_addr ? info->ai_dst_addr : info->ai_src_addr)->sa_family;
	default_service(info);
	while (*list)
		list = &(*list)->ai_next;
	*list = info;
	return 0;
}

/* A GID is written as an IPv6 address is. */
static union address to_infiniband(const union address *ip, const struct rdma_addrinfo *hints)
{
	union address address = address_from(NULL);
	union ibv_gid gid = address_to_gid(ip);
	struct rdma_addrinfo service = *hints;
	uint16_t port = address_port(ip);

	default_service(&service);
	address.ib.sib_family = AF_IB;
	address.ib.sib_pkey = htons(0xffff);
	address.ib.sib_scope_id = ip->v6.sin6_scope_id;
	address.ib.sib_sid = htobe64((uint64_t)service.ai_port_space << 16 | port);
	address.ib.sib_sid_mask = htobe64(port ? UINT64_MAX : RDMA_IB_IP_PS_MASK);
	memcpy(&address.ib.sib_addr, gid.raw, sizeof(gid));
	return address;
}

static union address hinted_address(const struct sockaddr *address, socklen_t length)
{
	return address_from(length ? address : NULL);
}

/* Returns an EAI_* code, as getaddrinfo() does. */
static int query_resolver(const char *node, const char *service, const struct rdma_addrinfo *hints,
			  struct rdma_addrinfo **list)
{
	bool passive = hints->ai_flags & RAI_PASSIVE;
	bool infiniband = hints->ai_family == AF_IB && (hints->ai_flags & RAI_FAMILY);
	union address source = hinted_address(hints->ai_src_addr, hints->ai_src_len);
	struct addrinfo *found, query = { .ai_socktype = SOCK_STREAM };
	int status;

	query.ai_flags = (passive ? AI_PASSIVE : 0) |
			 (hints->ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0);
	if (hints->ai_family != AF_IB)
		query.ai_family = hints->ai_family;
	else if (infiniband)
		query.ai_family = AF_INET6;
	if (hints->ai_qp_type == IBV_QPT_UD || hints->ai_port_space == RDMA_PS_UDP)
		query.ai_socktype = SOCK_DGRAM;
	status = getaddrinfo(node, service, &query, &found);
	if (status)
		return status;
	for (const struct addrinfo *entry = found; entry && !status; entry = entry->ai_next) {
		union address address = address_from(entry->ai_addr);

		if (infiniband)
			address = to_infiniband(&address, hints);
		if (cm_addrinfo_append(list, hints, passive ? &address : &source,
				       passive ? NULL : &address))
			status = EAI_MEMORY;
	}
	freeaddrinfo(found);
	return status;
}

static int errno_of_eai(int status)
{
	switch (status) {
	case EAI_SYSTEM:
		return errno ?: EIO;
	case EAI_MEMORY:
		return ENOMEM;
	case EAI_AGAIN:
		return EAGAIN;
	case EAI_BADFLAGS:
	case EAI_FAMILY:
		return EINVAL;
	default:
		return ENOENT;
	}
}

int cm_addrinfo_resolve(const char *node, const char *service, const struct rdma_addrinfo *hints,
			struct rdma_addrinfo **result, int *eai_code)
{
	union address source = hinted_address(hints->ai_src_addr, hints->ai_src_len);
	union address destination = hinted_address(hints->ai_dst_addr, hints->ai_dst_len);
	struct rdma_addrinfo *list = NULL;
	int status, error;

	if (node || service)
		status = query_resolver(node, service, hints, &list);
	else
		status = cm_addrinfo_append(&list, hints, &source, &destination) ? EAI_MEMORY : 0;
	*eai_code = status;
	if (!status) {
		*result = list;
		return 0;
	}
	error = -errno_of_eai(status);
	rdma_freeaddrinfo(list);
	return error;
}

int cm_addrinfo_check(const char *node, const char *service, const struct rdma_addrinfo *hints)
{
	if (!node && !service && !hints)
		return cm_fail(EINVAL, "one of node, service and hints is needed");
	if (!hints)
		return 0;
	if (hints->ai_flags & ~KNOWN_FLAGS)
		return cm_fail(EINVAL, "ai_flags has the unknown bits %#x",
			       hints->ai_flags & ~KNOWN_FLAGS);
	if ((hints->ai_flags & RAI_SA) && (hints->ai_flags & RAI_DNS))
		return cm_fail(EINVAL, "RAI_SA and RAI_DNS exclude each other");
	if ((hints->ai_flags & RAI_SA) && (node || !service))
		return cm_fail(EINVAL, "RAI_SA takes a service, and no node");
	return 0;
}

static int get_addrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
			struct rdma_addrinfo **result, int *eai_code)
{
	static const struct rdma_addrinfo no_hints;
	int error;

	if (!result)
		return cm_fail(EINVAL, "the place for the result is NULL");
	error = cm_addrinfo_check(node, service, hints);
	if (error)
		return error;
	if (hints && (hints->ai_flags & RAI_SA))
		return cm_lookup_on_any_port(service, hints, result);
	error = cm_addrinfo_resolve(node, service, hints ?: &no_hints, result, eai_code);
	if (!error)
		return 0;
	return cm_fail(-error, "cannot resolve node \"%s\", service \"%s\": %s", node ?: "",
		       service ?: "", gai_strerror(*eai_code));
}

/* A failure of the resolver gives its own code in place of -1. */
int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
		     struct rdma_addrinfo **res)
{
	int eai_code = 0, result;

	cm_enter(__func__);
	result = cm_result(get_addrinfo(node, service, hints, res, &eai_code));
	return eai_code ?: result;
}
