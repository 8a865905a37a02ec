/* SPDX-License-Identifier: BSD-2-Clause */
/* The layouts of chapter 12 of the InfiniBand specification, and of its annex on IP addressing. */
#include <string.h>

#include "librdmacm/mad.h"
#include "util/compiler.h"

#define HEADER_SIZE 24
#define BODY_SIZE (MAD_SIZE - HEADER_SIZE)
#define REQ_GIDS 56

/* Base version 1, the class of connection management, its version 2, and the method Send. */
static const uint8_t common_header[4] = { 1, 0x07, 2, 0x03 };

/* @width bits of a member, from its bit @shift up, lie at bit @position, most significant first. */
struct field {
	uint16_t position;
	uint8_t width;
	uint8_t shift;
	uint8_t member;
	bool wide;
};

#define PART(name, byte, bit, width, shift)                                   \
	{                                                                     \
		(byte) * 8 + (bit), width, shift, offsetof(struct mad, name), \
			sizeof(((struct mad *)0)->name) == sizeof(uint64_t)   \
	}
#define FIELD(name, byte, bit, width) PART(name, byte, bit, width, 0)
#define BOTH_IDS FIELD(local_comm_id, 0, 0, 32), FIELD(remote_comm_id, 4, 0, 32)

static const struct field header[] = {
	FIELD(transaction, 8, 0, 64),
	FIELD(kind, 16, 0, 16),
	FIELD(vendor_options, 20, 0, 32),
};

static const struct field req[] = {
	FIELD(local_comm_id, 0, 0, 32),
	FIELD(vendor, 5, 0, 24),
	FIELD(service_id, 8, 0, 64),
	FIELD(guid, 16, 0, 64),
	FIELD(process, 28, 0, 32), /* the local Q_Key, which only RD uses */
	FIELD(qpn, 32, 0, 24),
	FIELD(responder_resources, 35, 0, 8),
	FIELD(initiator_depth, 39, 0, 8),
	FIELD(remote_cm_timeout, 43, 0, 5),
	FIELD(transport, 43, 5, 2),
	FIELD(flow_control, 43, 7, 1),
	FIELD(psn, 44, 0, 24),
	FIELD(local_cm_timeout, 47, 0, 5),
	FIELD(retry_count, 47, 5, 3),
	FIELD(pkey, 48, 0, 16),
	FIELD(mtu, 50, 0, 4),
	FIELD(rnr_retry_count, 50, 5, 3),
	FIELD(cm_retries, 51, 0, 4),
	FIELD(srq, 51, 4, 1),
	FIELD(extended_transport, 51, 5, 3),
	FIELD(lids, 52, 0, 32),
	FIELD(flow_label, 88, 0, 20),
	FIELD(traffic_class, 92, 0, 8),
	FIELD(hop_limit, 93, 0, 8),
	FIELD(ack_timeout, 95, 0, 5),
};

static const struct field mra[] = {
	BOTH_IDS,
	FIELD(response_to, 8, 0, 2),
	FIELD(service_timeout, 9, 0, 5),
};

static const struct field rej[] = {
	BOTH_IDS,
	FIELD(response_to, 8, 0, 2),
	FIELD(ari_length, 9, 0, 7),
	FIELD(status, 10, 0, 16),
	FIELD(guid, 12, 0, 64),
};

static const struct field rep[] = {
	BOTH_IDS,
	FIELD(process, 8, 0, 32), /* likewise */
	FIELD(qpn, 12, 0, 24),
	PART(vendor, 15, 0, 8, 16),
	FIELD(xrc_qpn, 16, 0, 24),
	PART(vendor, 19, 0, 8, 8),
	FIELD(psn, 20, 0, 24),
	PART(vendor, 23, 0, 8, 0),
	FIELD(responder_resources, 24, 0, 8),
	FIELD(initiator_depth, 25, 0, 8),
	FIELD(ack_delay, 26, 0, 5),
	FIELD(flow_control, 26, 7, 1),
	FIELD(rnr_retry_count, 27, 0, 3),
	FIELD(srq, 27, 3, 1),
	FIELD(guid, 28, 0, 64),
};

static const struct field ids[] = { BOTH_IDS };
static const struct field dreq[] = { BOTH_IDS, FIELD(qpn, 8, 0, 24) };

static const struct field sidr_req[] = {
	FIELD(local_comm_id, 0, 0, 32),
	FIELD(pkey, 4, 0, 16),
	FIELD(service_id, 8, 0, 64),
};

static const struct field sidr_rep[] = {
	FIELD(remote_comm_id, 0, 0, 32), FIELD(status, 4, 0, 8), FIELD(qpn, 8, 0, 24),
	FIELD(service_id, 12, 0, 64),	 FIELD(qkey, 20, 0, 32),
};

static const struct layout {
	const struct field *fields;
	size_t count;
	size_t private_data; /* where it starts; it fills the rest */
} layouts[] = {
	[MAD_REQ] = { req, ARRAY_SIZE(req), 140 },
	[MAD_MRA] = { mra, ARRAY_SIZE(mra), 10 },
	[MAD_REJ] = { rej, ARRAY_SIZE(rej), 84 },
	[MAD_REP] = { rep, ARRAY_SIZE(rep), 36 },
	[MAD_RTU] = { ids, ARRAY_SIZE(ids), 8 },
	[MAD_DREQ] = { dreq, ARRAY_SIZE(dreq), 12 },
	[MAD_DREP] = { ids, ARRAY_SIZE(ids), 8 },
	[MAD_SIDR_REQ] = { sidr_req, ARRAY_SIZE(sidr_req), 16 },
	[MAD_SIDR_REP] = { sidr_rep, ARRAY_SIZE(sidr_rep), 96 },
};

size_t mad_private_size(enum mad_kind kind)
{
	return BODY_SIZE - layouts[kind].private_data;
}

/* The eight bytes from a field's first hold all of it, and no field is that near the end. */
static uint64_t load_be64(const uint8_t *bytes, const struct field *field)
{
	uint64_t value;

	memcpy(&value, bytes + field->position / 8, sizeof(value));
	return be64toh(value);
}

static void mad_pack(const struct mad *message, const struct field *field, size_t count,
		     uint8_t *bytes)
{
	for (; count--; field++) {
		const void *member = (const char *)message + field->member;
		uint64_t value =
			field->wide ? *(const uint64_t *)member : *(const uint32_t *)member;

		value = value >> field->shift << (64 - field->width) >> field->position % 8;
		value = htobe64(load_be64(bytes, field) | value);
		memcpy(bytes + field->position / 8, &value, sizeof(value));
	}
}

static void mad_unpack(struct mad *message, const struct field *field, size_t count,
		       const uint8_t *bytes)
{
	for (; count--; field++) {
		uint64_t value =
			load_be64(bytes, field) << field->position % 8 >> (64 - field->width);
		void *member = (char *)message + field->member;

		if (field->wide)
			*(uint64_t *)member = value;
		else
			*(uint32_t *)member |= value << field->shift;
	}
}

void mad_encode(const struct mad *message, uint8_t bytes[MAD_SIZE])
{
	const struct layout *layout = &layouts[message->kind];
	uint8_t *body = bytes + HEADER_SIZE;

	memset(bytes, 0, MAD_SIZE);
	memcpy(bytes, common_header, sizeof(common_header));
	mad_pack(message, header, ARRAY_SIZE(header), bytes);
	mad_pack(message, layout->fields, layout->count, body);
	if (message->kind == MAD_REQ) {
		memcpy(body + REQ_GIDS, &message->local_gid, sizeof(union ibv_gid));
		memcpy(body + REQ_GIDS + sizeof(union ibv_gid), &message->remote_gid,
		       sizeof(union ibv_gid));
	}
	memcpy(body + layout->private_data, message->private_data, mad_private_size(message->kind));
}

bool mad_decode(const uint8_t bytes[MAD_SIZE], struct mad *message)
{
	const uint8_t *body = bytes + HEADER_SIZE;
	const struct layout *layout;

	memset(message, 0, sizeof(*message));
	mad_unpack(message, header, ARRAY_SIZE(header), bytes);
	if (memcmp(bytes, common_header, sizeof(common_header)) != 0 || message->kind < MAD_REQ ||
	    message->kind > MAD_SIDR_REP)
		return false;
	layout = &layouts[message->kind];
	mad_unpack(message, layout->fields, layout->count, body);
	if (message->kind == MAD_REQ) {
		memcpy(&message->local_gid, body + REQ_GIDS, sizeof(union ibv_gid));
		memcpy(&message->remote_gid, body + REQ_GIDS + sizeof(union ibv_gid),
		       sizeof(union ibv_gid));
	}
	memcpy(message->private_data, body + layout->private_data, mad_private_size(message->kind));
	return true;
}

/* An IPv4 address takes the last four bytes of its place. */
struct ip_header {
	uint8_t version;
	uint8_t ip_version; /* in the upper half */
	uint16_t source_port;
	struct in6_addr source;
	struct in6_addr destination;
};

_Static_assert(sizeof(struct ip_header) == MAD_IP_HEADER_SIZE, "the IP header");

static struct in6_addr host_of(const union address *address)
{
	if (address->any.sa_family == AF_INET6)
		return address->v6.sin6_addr;
	return (struct in6_addr){ .s6_addr32[3] = address->v4.sin_addr.s_addr };
}

static union address address_at(int ip_version, const struct in6_addr *host, uint16_t port)
{
	union address address = address_from(NULL);

	address.any.sa_family = ip_version == 4 ? AF_INET : AF_INET6;
	if (ip_version == 4)
		address.v4.sin_addr.s_addr = host->s6_addr32[3];
	else
		address.v6.sin6_addr = *host;
	address_set_port(&address, port);
	return address;
}

void mad_set_addresses(struct mad *request, uint16_t space, const union address *source,
		       const union address *destination)
{
	struct ip_header ip = {
		.ip_version = (source->any.sa_family == AF_INET ? 4 : 6) << 4,
		.source_port = htons(address_port(source)),
		.source = host_of(source),
		.destination = host_of(destination),
	};

	request->service_id = (uint64_t)space << 16 | address_port(destination);
	memcpy(request->private_data, &ip, sizeof(ip));
}

bool mad_get_addresses(const struct mad *request, union address *source, union address *destination)
{
	struct ip_header ip;
	int version;

	memcpy(&ip, request->private_data, sizeof(ip));
	version = ip.ip_version >> 4;
	*source = address_at(version, &ip.source, ntohs(ip.source_port));
	*destination = address_at(version, &ip.destination, (uint16_t)request->service_id);
	address_set_scope(source, request->scope);
	address_set_scope(destination, request->scope);
	return ip.version == 0 && (version == 4 || version == 6);
}
