/* SPDX-License-Identifier: BSD-2-Clause */
/* Address handles, and the checks that they share with a queue pair's path. */
#include <netinet/ip.h>

#include "libibverbs/core.h"
#include "util/checksum.h"

#define DEFAULT_HOP_LIMIT 0xff
#define GRH_NEXT_HEADER_IB 0x1b

static struct anyverbs_text field_name(const char *prefix, const char *name)
{
	struct anyverbs_text text = { "" };

	text_append(&text, "%s%s", prefix, name);
	return text;
}

void address_trace(const char *prefix, const struct ibv_ah_attr *attr)
{
	TRACE("%s={port_num=%u, dlid=%u, sl=%u, is_global=%u", prefix, attr->port_num, attr->dlid,
	      attr->sl, attr->is_global);
	if (attr->is_global)
		TRACE("grh.dgid=%s, grh.sgid_index=%u, grh.hop_limit=%u}",
		      anyverbs_gid_text(&attr->grh.dgid).text, attr->grh.sgid_index,
		      attr->grh.hop_limit);
	else
		TRACE("no grh}");
}

int address_check(struct ibv_context *context, const char *prefix, const struct ibv_ah_attr *attr)
{
	const union ibv_gid *dgid = &attr->grh.dgid;
	struct ibv_gid_entry source;
	struct port_facts facts;
	int error =
		port_check(context, field_name(prefix, "port_num").text, attr->port_num, &facts);

	if (error)
		return error;
	if (!attr->is_global && facts.needs_grh)
		return fail(EINVAL,
			    "%sis_global is 0, but port %u is %s: set it to 1, and fill in "
			    "%sgrh.dgid and %sgrh.sgid_index",
			    prefix, attr->port_num,
			    facts.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet"
									: "one that needs a GRH",
			    prefix, prefix);
	if (!attr->is_global)
		return 0;
	error = gid_require(context, field_name(prefix, "grh.sgid_index").text, attr->port_num,
			    attr->grh.sgid_index, &source);
	if (error || facts.link_layer != IBV_LINK_LAYER_ETHERNET)
		return error;
	if (!dgid->global.subnet_prefix && !dgid->global.interface_id)
		return fail(EINVAL,
			    "%sgrh.dgid is all zeros; the peer may have read an empty GID slot",
			    prefix);
	/* Multicast GIDs that the connection manager makes for IPv4 begin with 0xff as well. */
	if (dgid->raw[0] != 0xff && gid_is_ipv4(dgid) != gid_is_ipv4(&source.gid))
		return fail(EINVAL,
			    "%sgrh.dgid is %s, but %sgrh.sgid_index %u is %s; both must be IPv4 or "
			    "both IPv6",
			    prefix, anyverbs_gid_text(dgid).text, prefix, attr->grh.sgid_index,
			    anyverbs_gid_text(&source.gid).text);
	return 0;
}

void address_explain(struct ibv_context *context, const char *prefix,
		     const struct ibv_ah_attr *attr, int error)
{
	struct ibv_gid_entry source;
	const char *cause;

	if (error == -ENETUNREACH)
		cause = "has no route to";
	else if (error == -ETIMEDOUT || error == -EHOSTUNREACH)
		cause = "got no answer when it asked for the MAC address of";
	else
		return;
	if (attr->is_global && !gid_query(context, attr->port_num, attr->grh.sgid_index, &source))
		anyverbs_fail(-error, "the kernel %s %sgrh.dgid %s, from %sgrh.sgid_index %u (%s)",
			      cause, prefix, anyverbs_gid_text(&attr->grh.dgid).text, prefix,
			      attr->grh.sgid_index, anyverbs_gid_text(&source.gid).text);
}

static struct ibv_ah *create_ah(struct ibv_pd *pd, const struct ibv_ah_attr *attr)
{
	int error = object_check(pd, KIND_PD, "pd");
	struct ibv_ah *ah;
	bool software;

	if (error || !attr)
		return error_pointer(error ?: fail_null("attr"));
	address_trace("attr", attr);
	software = is_software(pd->context);
	if (software)
		error = address_check(pd->context, "", attr);
	if (error)
		return error_pointer(error);
	ah = object_new(pd->context, KIND_AH, sizeof(struct object), sizeof(*ah),
			ops_of(pd)->ah_size);
	if (!ah)
		return error_pointer(-ENOMEM);
	ah->context = pd->context;
	ah->pd = pd;
	object_use(ah, pd);

	error = OPERATE(pd->context, create_ah, ah, attr);
	if (!software && (error == -EINVAL || error == -ENODATA || error == -ENODEV))
		address_check(pd->context, "", attr);
	else if (!software)
		address_explain(pd->context, "", attr, error);
	return object_finish(ah, error);
}

struct ibv_ah *own_ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	return VERB_POINTER("ibv_create_ah", create_ah(pd, attr));
}

int ah_release(void *public)
{
	struct ibv_ah *ah = public;

	return OPERATE(ah->context, destroy_ah, ah);
}

int own_ibv_destroy_ah(struct ibv_ah *ah)
{
	return VERB_ERRNO("ibv_destroy_ah", object_destroy(ah, KIND_AH, "ah"));
}

/* The 40 bytes in front of a datagram, whichever protocol brought it. */
struct arrival {
	union ibv_gid sender;
	union ibv_gid receiver;
	enum ibv_gid_type type;
	uint32_t flow_label;
	uint8_t traffic_class;
};

static union ibv_gid map_ipv4(uint32_t address)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };

	memcpy(&gid.raw[12], &address, sizeof(address));
	return gid;
}

static int parse_arrival(const void *bytes, bool ethernet, struct arrival *arrival)
{
	struct ibv_grh grh;
	struct iphdr ipv4;
	uint32_t first;

	memcpy(&grh, bytes, sizeof(grh));
	memcpy(&ipv4, (const char *)bytes + sizeof(grh) - sizeof(ipv4), sizeof(ipv4));
	first = be32toh(grh.version_tclass_flow);
	/* Before an IPv4 header lies whatever was there, which may look like version 6. */
	if (ethernet && ipv4.version == 4 && ipv4.ihl == 5 &&
	    (first >> 28 != 6 || !internet_checksum(&ipv4, sizeof(ipv4)))) {
		*arrival = (struct arrival){
			.sender = map_ipv4(ipv4.saddr),
			.receiver = map_ipv4(ipv4.daddr),
			.type = IBV_GID_TYPE_ROCE_V2,
			.traffic_class = ipv4.tos,
		};
		return 0;
	}
	if (ethernet && first >> 28 != 6)
		return fail(EPROTONOSUPPORT, "grh holds neither an IPv4 nor an IPv6 header; it "
					     "must point at the start of the receive buffer");
	*arrival = (struct arrival){
		.sender = grh.sgid,
		.receiver = grh.dgid,
		.type = IBV_GID_TYPE_IB,
		.flow_label = first & IB_GRH_FLOWLABEL_MASK,
		.traffic_class = first >> 20 & 0xff,
	};
	if (ethernet)
		arrival->type = grh.next_hdr == GRH_NEXT_HEADER_IB ? IBV_GID_TYPE_ROCE_V1
								   : IBV_GID_TYPE_ROCE_V2;
	return 0;
}

static int find_source_index(struct ibv_context *context, uint8_t port, uint32_t count,
			     const struct arrival *arrival)
{
	struct ibv_gid_entry entry;

	/* sgid_index has eight bits. */
	for (uint32_t index = 0; index < count && index <= UINT8_MAX; index++) {
		int error = gid_query(context, port, index, &entry);

		if (error && error != -ENODATA)
			return error;
		if (!error && entry.gid_type == arrival->type &&
		    !memcmp(&entry.gid, &arrival->receiver, sizeof(entry.gid)))
			return (int)index;
	}
	return fail(ENOENT, "the datagram was sent to %s, which is no %s address of port %u",
		    anyverbs_gid_text(&arrival->receiver).text,
		    anyverbs_name(ANYVERBS_NAMES_GID_TYPE, arrival->type), port);
}

static int init_ah_from_wc(struct ibv_context *context, uint8_t port, const struct ibv_wc *wc,
			   const struct ibv_grh *grh, struct ibv_ah_attr *attr)
{
	struct port_facts facts;
	struct arrival arrival;
	int index, error = context_check(context) ?: port_check(context, "port_num", port, &facts);

	if (error)
		return error;
	if (!wc || !attr)
		return fail_null(wc ? "ah_attr" : "wc");
	memset(attr, 0, sizeof(*attr));
	attr->dlid = wc->slid;
	attr->sl = wc->sl;
	attr->src_path_bits = wc->dlid_path_bits;
	attr->port_num = port;
	if (!(wc->wc_flags & IBV_WC_GRH))
		return 0;
	if (!grh)
		return fail(EINVAL, "grh is NULL, but wc has IBV_WC_GRH");
	error = parse_arrival(grh, facts.link_layer == IBV_LINK_LAYER_ETHERNET, &arrival);
	if (error)
		return error;
	index = find_source_index(context, port, facts.gid_count, &arrival);
	if (index < 0)
		return index;
	attr->is_global = 1;
	attr->grh.dgid = arrival.sender;
	attr->grh.sgid_index = index;
	attr->grh.flow_label = arrival.flow_label;
	attr->grh.traffic_class = arrival.traffic_class;
	/* What is left of the sender's limit may not be enough for the way back. */
	attr->grh.hop_limit = DEFAULT_HOP_LIMIT;
	return 0;
}

int own_ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
			    struct ibv_grh *grh, struct ibv_ah_attr *ah_attr)
{
	return VERB_MINUS_ONE("ibv_init_ah_from_wc",
			      init_ah_from_wc(context, port_num, wc, grh, ah_attr));
}

static struct ibv_ah *create_ah_from_wc(struct ibv_pd *pd, const struct ibv_wc *wc,
					const struct ibv_grh *grh, uint8_t port)
{
	struct ibv_ah_attr attr;
	int error = object_check(pd, KIND_PD, "pd")
			    ?: init_ah_from_wc(pd->context, port, wc, grh, &attr);

	return error ? error_pointer(error) : create_ah(pd, &attr);
}

struct ibv_ah *own_ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh,
					 uint8_t port_num)
{
	return VERB_POINTER("ibv_create_ah_from_wc", create_ah_from_wc(pd, wc, grh, port_num));
}
