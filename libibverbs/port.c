/* SPDX-License-Identifier: BSD-2-Clause */
/* Queries of the device, its ports, and their GID and P_Key tables. */
#include <stdio.h>

#include "libibverbs/uverbs/uverbs.h"

/* What struct ibv_port_attr had when the exported ibv_query_port() was frozen. */
#define OLD_PORT_ATTR_SIZE offsetof(struct ibv_port_attr, port_cap_flags2)

/* Programs probe tables slot by slot; listing the whole table at each miss would be quadratic. */
#define GID_LISTING_NS 200000000

/* The caller's structure may be older or newer than ours. */
static void copy_sized(void *theirs, size_t their_size, const void *ours, size_t our_size)
{
	memset(theirs, 0, their_size);
	memcpy(theirs, ours, min(their_size, our_size));
}

static int query_device(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
			void *attr, size_t size)
{
	struct ibv_device_attr_ex whole = { 0 };
	int error = context_check(context) ?: check_comp_mask(input ? input->comp_mask : 0, 0);

	if (error)
		return error;
	if (!attr)
		return fail_null("attr");
	TRACE("device=%s", context->device->name);
	error = OPERATE(context, query_device, context, &whole);
	if (error)
		return error;
	whole.phys_port_cnt_ex = whole.phys_port_cnt_ex ?: whole.orig_attr.phys_port_cnt;
	whole.device_cap_flags_ex |= whole.orig_attr.device_cap_flags;
	copy_sized(attr, size, &whole, sizeof(whole));
	return 0;
}

int own_ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	return VERB_ERRNO("ibv_query_device",
			  query_device(context, NULL, device_attr, sizeof(*device_attr)));
}

static int verb_query_device_ex(struct ibv_context *context,
				const struct ibv_query_device_ex_input *input,
				struct ibv_device_attr_ex *attr, size_t size)
{
	return VERB_ERRNO("ibv_query_device_ex", query_device(context, input, attr, size));
}

static int check_port_number(struct ibv_context *context, const char *field, uint32_t port)
{
	unsigned int count = limits_of(context)->phys_port_cnt;

	/* A switch is managed through port 0. */
	if (port > count || (!port && context->device->node_type != IBV_NODE_SWITCH))
		return fail(EINVAL, "%s is %u, but the ports of %s are 1 to %u", field, port,
			    context->device->name, count);
	return 0;
}

static int query_port(struct ibv_context *context, uint32_t port, void *attr, size_t size)
{
	int error = context_check(context) ?: check_port_number(context, "port_num", port);
	struct ibv_port_attr whole = { 0 };

	if (error)
		return error;
	if (!attr)
		return fail_null("port_attr");
	TRACE("device=%s, port_num=%u", context->device->name, port);
	error = OPERATE(context, query_port, context, port, &whole);
	if (!error)
		copy_sized(attr, size, &whole, sizeof(whole));
	return error;
}

int own_ibv_query_port(struct ibv_context *context, uint8_t port_num,
		       struct _compat_ibv_port_attr *port_attr)
{
	return VERB_ERRNO("ibv_query_port",
			  query_port(context, port_num, port_attr, OLD_PORT_ATTR_SIZE));
}

static int verb_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
			   size_t size)
{
	return VERB_ERRNO("ibv_query_port", query_port(context, port, attr, size));
}

int port_speed_from_attr(uint32_t port, const struct ibv_port_attr *attr, uint64_t *speed)
{
	/* By bit of active_width, and of active_speed in units of 100 Mbit/s. */
	static const unsigned int lanes[] = { 1, 4, 8, 12, 2 };
	static const unsigned int lane_speeds[] = { 25, 50, 100, 100, 140, 250, 500, 1000, 2000 };
	unsigned int width_bit = ffs(attr->active_width) - 1;
	unsigned int speed_bit = ffs((int)(attr->active_speed_ex ?: attr->active_speed)) - 1;

	if (width_bit >= ARRAY_SIZE(lanes) || speed_bit >= ARRAY_SIZE(lane_speeds))
		return fail(EOPNOTSUPP, "port %u reports no known active_width and active_speed",
			    port);
	*speed = (uint64_t)lanes[width_bit] * lane_speeds[speed_bit];
	return 0;
}

static int query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
	struct ibv_port_attr attr;
	int error = query_port(context, port, &attr, sizeof(attr));

	if (error)
		return error;
	if (!speed)
		return fail_null("port_speed");
	/* Only the driver knows of bonding, or of a PCIe link that is slower than the port. */
	if (!to_context(context)->device->software) {
		error = uverbs_query_port_speed(context, port, speed);
		if (error != -EOPNOTSUPP)
			return error;
	}
	return port_speed_from_attr(port, &attr, speed);
}

int own_ibv_query_port_speed(struct ibv_context *context, uint32_t port_num, uint64_t *port_speed)
{
	return VERB_ERRNO("ibv_query_port_speed", query_port_speed(context, port_num, port_speed));
}

int port_check(struct ibv_context *context, const char *field, uint32_t port,
	       struct port_facts *facts)
{
	int error = check_port_number(context, field, port);
	struct ibv_port_attr attr = { 0 };

	if (error)
		return error;
	pthread_mutex_lock(&state_lock);
	*facts = to_context(context)->ports[port];
	pthread_mutex_unlock(&state_lock);
	if (facts->known)
		return 0;

	error = OPERATE(context, query_port, context, port, &attr);
	if (error)
		return error;
	*facts = (struct port_facts){
		.known = true,
		.needs_grh = attr.link_layer == IBV_LINK_LAYER_ETHERNET ||
			     attr.flags & IBV_QPF_GRH_REQUIRED,
		.link_layer = attr.link_layer,
		.pkey_count = attr.pkey_tbl_len,
		.gid_count = attr.gid_tbl_len,
	};
	pthread_mutex_lock(&state_lock);
	to_context(context)->ports[port] = *facts;
	pthread_mutex_unlock(&state_lock);
	return 0;
}

int gid_query(struct ibv_context *context, uint32_t port, uint32_t index,
	      struct ibv_gid_entry *entry)
{
	int error;

	memset(entry, 0, sizeof(*entry));
	error = OPERATE(context, query_gid, context, port, index, entry);
	entry->port_num = port;
	entry->gid_index = index;
	return error;
}

static struct anyverbs_text list_gids(struct ibv_context *context, uint8_t port, uint32_t count)
{
	static const char *const types[] = { "InfiniBand", "RoCE v1", "RoCE v2" };
	__typeof__(to_context(context)->gid_listing) *cache = &to_context(context)->gid_listing;
	struct anyverbs_text text = { "" };
	struct ibv_gid_entry entry;

	pthread_mutex_lock(&state_lock);
	if (cache->port == port && monotonic_ns() < cache->until)
		text = cache->text;
	pthread_mutex_unlock(&state_lock);
	if (text.text[0])
		return text;

	for (uint32_t index = 0; index < count; index++)
		if (!gid_query(context, port, index, &entry))
			text_append(&text, "%s %u (%s, %s)",
				    text.text[0] ? "," : "the valid indices are", index,
				    anyverbs_gid_text(&entry.gid).text,
				    entry.gid_type < ARRAY_SIZE(types) ? types[entry.gid_type]
								       : "unknown");
	if (!text.text[0])
		text_append(&text,
			    "it has no GID at all; its interface may be down or lack an address");

	pthread_mutex_lock(&state_lock);
	cache->port = port;
	cache->until = monotonic_ns() + GID_LISTING_NS;
	cache->text = text;
	pthread_mutex_unlock(&state_lock);
	return text;
}

int gid_read(struct ibv_context *context, const char *field, uint32_t port, uint32_t index,
	     struct ibv_gid_entry *entry)
{
	struct port_facts facts;
	int error = port_check(context, "port_num", port, &facts);

	if (error)
		return error;
	if (index >= facts.gid_count)
		return fail(EINVAL, "%s is %d, outside the %u GID slots of %s port %u; %s", field,
			    (int)index, facts.gid_count, context->device->name, port,
			    list_gids(context, port, facts.gid_count).text);
	return gid_query(context, port, index, entry);
}

int gid_require(struct ibv_context *context, const char *field, uint32_t port, uint32_t index,
		struct ibv_gid_entry *entry)
{
	int error = gid_read(context, field, port, index, entry);
	struct port_facts facts;

	if (error != -ENODATA || port_check(context, "port_num", port, &facts))
		return error;
	return fail(ENODATA, "%s is %u, an empty GID slot of %s port %u; %s", field, index,
		    context->device->name, port, list_gids(context, port, facts.gid_count).text);
}

static int query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	int error = context_check(context);
	struct ibv_gid_entry entry;

	if (error)
		return error;
	if (!gid)
		return fail_null("gid");
	TRACE("device=%s, port_num=%u, index=%d", context->device->name, port, index);
	error = gid_read(context, "index", port, index, &entry);
	if (!error)
		*gid = entry.gid;
	else if (error == -ENODATA)
		memset(gid, 0, sizeof(*gid));
	return error == -ENODATA ? 0 : error;
}

int own_ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
	return VERB_MINUS_ONE("ibv_query_gid", query_gid(context, port_num, index, gid));
}

static int check_gid_request(struct ibv_context *context, const void *entry, uint32_t flags,
			     size_t entry_size)
{
	int error = context_check(context);

	if (error)
		return error;
	TRACE("device=%s", context->device->name);
	if (!entry)
		return fail_null("entry");
	if (flags)
		return fail(EINVAL, "flags is %#x, but must be 0", flags);
	if (entry_size < sizeof(struct ibv_gid_entry))
		return fail(EINVAL, "entry_size is %zu, less than a struct ibv_gid_entry",
			    entry_size);
	return 0;
}

static int query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
			struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	struct ibv_gid_entry whole;
	int error = check_gid_request(context, entry, flags, entry_size)
			    ?: gid_require(context, "gid_index", port, index, &whole);

	TRACE("port_num=%u, gid_index=%u", port, index);
	if (!error)
		copy_sized(entry, entry_size, &whole, sizeof(whole));
	return error;
}

int own__ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
			  struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
	return VERB_ERRNO("ibv_query_gid_ex",
			  query_gid_ex(context, port_num, gid_index, entry, flags, entry_size));
}

ssize_t gid_table_read(struct ibv_context *context, void *entries, size_t max_entries,
		       size_t entry_size)
{
	size_t count = 0;
	int error = 0;

	for (uint32_t port = 1; !error && port <= limits_of(context)->phys_port_cnt; port++) {
		struct port_facts facts;
		struct ibv_gid_entry entry;

		error = port_check(context, "port_num", port, &facts);
		for (uint32_t index = 0; !error && index < facts.gid_count; index++) {
			error = gid_query(context, port, index, &entry);
			if (error == -ENODATA)
				error = 0;
			else if (!error && count++ < max_entries && entries)
				copy_sized((char *)entries + (count - 1) * entry_size, entry_size,
					   &entry, sizeof(entry));
		}
	}
	if (!error && (count > max_entries || !max_entries))
		return fail(EINVAL, "max_entries is %zu, but %s has %zu GIDs", max_entries,
			    context->device->name, count);
	return error ?: (ssize_t)count;
}

ssize_t own__ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
				 size_t max_entries, uint32_t flags, size_t entry_size)
{
	return VERB_NEGATIVE("ibv_query_gid_table",
			     check_gid_request(context, entries, flags, entry_size)
				     ?: gid_table_read(context, entries, max_entries, entry_size));
}

int pkey_check(struct ibv_context *context, uint32_t port, int index)
{
	struct port_facts facts;
	int error = port_check(context, "port_num", port, &facts);

	if (!error && (index < 0 || index >= facts.pkey_count))
		return fail(EINVAL, "index is %d, outside the %u P_Key slots of port %u", index,
			    facts.pkey_count, port);
	return error;
}

static int query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
	int error = context_check(context);

	if (error)
		return error;
	TRACE("device=%s, port_num=%u, index=%d", context->device->name, port, index);
	if (!pkey)
		return fail_null("pkey");
	return pkey_check(context, port, index)
		       ?: OPERATE(context, query_pkey, context, port, index, pkey);
}

int own_ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
	return VERB_MINUS_ONE("ibv_query_pkey", query_pkey(context, port_num, index, pkey));
}

static int get_pkey_index(struct ibv_context *context, uint8_t port, __be16 wanted)
{
	struct port_facts facts;
	int error = context_check(context) ?: port_check(context, "port_num", port, &facts);

	TRACE("port_num=%u, pkey=%#x", port, be16toh(wanted));
	for (int index = 0; !error && index < facts.pkey_count; index++) {
		__be16 pkey = 0;

		error = OPERATE(context, query_pkey, context, port, index, &pkey);
		if (!error && pkey == wanted)
			return index;
	}
	return error
		       ?: fail(ENOENT, "pkey %#x is not in the table of port %u", be16toh(wanted),
			       port);
}

int own_ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
	return VERB_MINUS_ONE("ibv_get_pkey_index", get_pkey_index(context, port_num, pkey));
}

static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	int error = context_check(context);

	if (error)
		return error;
	if (!values)
		return fail_null("values");
	error = check_comp_mask(values->comp_mask, IBV_VALUES_MASK_RAW_CLOCK);
	if (error || !values->comp_mask)
		return error;
	return OPERATE(context, query_clock, context, &values->raw_clock);
}

static int verb_query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
	return VERB_ERRNO("ibv_query_rt_values_ex", query_rt_values(context, values));
}

void port_install(struct verbs_context *verbs)
{
	/* Programs built against some releases call these two slots directly. */
	verbs->context.ops._compat_query_device = ibv_query_device;
	verbs->context.ops._compat_query_port = ibv_query_port;
	verbs->query_device_ex = verb_query_device_ex;
	verbs->query_port = verb_query_port;
	verbs->query_rt_values = verb_query_rt_values;
}
