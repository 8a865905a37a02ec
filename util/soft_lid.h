/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The LID and GID of a software InfiniBand port. Both follow from its host's IPv4 address and its
 * rank among that host's InfiniBand ports, so nobody hands them out, and librdmacm needs no query.
 */
#ifndef UTIL_SOFT_LID_H
#define UTIL_SOFT_LID_H

#include <stdbool.h>
#include <string.h>

#include <infiniband/verbs.h>

/* Below the first LID of any port. */
#define SOFT_SM_LID 1
#define FIRST_MULTICAST_LID 0xc000
#define PERMISSIVE_LID 0xffff

/* The first ranks have twelve bits of the address in their LIDs, and the others eight. */
#define WIDE_RANKS 7
#define WIDE_BITS 12
#define NARROW_BITS 8
#define FIRST_NARROW_LID ((WIDE_RANKS + 1) << WIDE_BITS)
#define LID_RANKS (WIDE_RANKS + ((FIRST_MULTICAST_LID - FIRST_NARROW_LID) >> NARROW_BITS))

/* The default subnet prefix, and the start of a locally administered GUID. */
#define SOFT_GID_PREFIX "\xfe\x80\0\0\0\0\0\0\x02\x73"
#define SOFT_GID_PREFIX_BYTES 10

struct port_id {
	uint32_t address; /* in host order */
	uint16_t rank;
};

static inline bool lid_is_multicast(uint16_t lid)
{
	return lid >= FIRST_MULTICAST_LID && lid != PERMISSIVE_LID;
}

static inline unsigned int port_id_host_bits(struct port_id id)
{
	return id.rank < WIDE_RANKS ? WIDE_BITS : NARROW_BITS;
}

static inline uint32_t port_id_host_mask(struct port_id id)
{
	return (1U << port_id_host_bits(id)) - 1;
}

/* 0 for a rank that has none. */
static inline uint16_t port_id_lid(struct port_id id)
{
	uint32_t host = id.address & port_id_host_mask(id);

	if (id.rank < WIDE_RANKS)
		return (id.rank + 1) << WIDE_BITS | host;
	return id.rank < LID_RANKS ? FIRST_NARROW_LID | (id.rank - WIDE_RANKS) << NARROW_BITS | host
				   : 0;
}

/* The port that @lid means to a host at @address. False if it is no port's anywhere. */
static inline bool port_id_from_lid(struct port_id *id, uint16_t lid, uint32_t address)
{
	if (lid < 1 << WIDE_BITS || lid >= FIRST_MULTICAST_LID)
		return false;
	id->rank = lid < FIRST_NARROW_LID ? (lid >> WIDE_BITS) - 1
					  : WIDE_RANKS + ((lid - FIRST_NARROW_LID) >> NARROW_BITS);
	id->address = (address & ~port_id_host_mask(*id)) | (lid & port_id_host_mask(*id));
	return true;
}

/* Whether its LID alone finds @id from a host at @address. */
static inline bool port_id_is_in_subnet(struct port_id id, uint32_t address)
{
	return !((id.address ^ address) & ~port_id_host_mask(id));
}

/* The IPv4 address that ends a GID, be that a port's or a mapped address. */
static inline uint32_t gid_ipv4_address(const union ibv_gid *gid)
{
	return (uint32_t)gid->raw[12] << 24 | gid->raw[13] << 16 | gid->raw[14] << 8 | gid->raw[15];
}

/* The address, mapped into IPv6. */
static inline union ibv_gid port_id_address(struct port_id id)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, 0xff } };

	for (int i = 0; i < 4; i++)
		gid.raw[15 - i] = id.address >> 8 * i;
	return gid;
}

static inline union ibv_gid port_id_gid(struct port_id id)
{
	union ibv_gid gid = port_id_address(id);

	memcpy(gid.raw, SOFT_GID_PREFIX, SOFT_GID_PREFIX_BYTES);
	gid.raw[10] = id.rank >> 8;
	gid.raw[11] = id.rank;
	return gid;
}

static inline bool port_id_from_gid(struct port_id *id, const union ibv_gid *gid)
{
	*id = (struct port_id){ gid_ipv4_address(gid), gid->raw[10] << 8 | gid->raw[11] };
	return !memcmp(gid->raw, SOFT_GID_PREFIX, SOFT_GID_PREFIX_BYTES);
}

#endif
