/* SPDX-License-Identifier: BSD-2-Clause */
/* RoCE v2 GIDs: IPv6 addresses, or IPv4 addresses mapped into them. */
#ifndef SOFT_FORMAT_GID_H
#define SOFT_FORMAT_GID_H

#include <stdbool.h>
#include <string.h>

#include <infiniband/verbs.h>

#define LOOPBACK_GID                                       \
	{                                                  \
		.raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 } \
	}

static inline bool gid_is_ipv4(const union ibv_gid *gid)
{
	return !memcmp(gid, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12);
}

static inline bool gid_is_multicast(const union ibv_gid *gid)
{
	return gid->raw[0] == 0xff || (gid_is_ipv4(gid) && gid->raw[12] >> 4 == 0xe);
}

static inline bool gid_is_loopback(const union ibv_gid *gid)
{
	return gid_is_ipv4(gid) ? gid->raw[12] == 127
				: !memcmp(gid, "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1", 16);
}

/* It means something only together with an interface. */
static inline bool gid_is_link_local(const union ibv_gid *gid)
{
	return gid->raw[0] == 0xfe && (gid->raw[1] & 0xc0) == 0x80;
}

/* Its top bits are the best mixed. */
static inline uint64_t gid_hash(const union ibv_gid *gid)
{
	uint64_t folded = gid->global.subnet_prefix * 31 + gid->global.interface_id;

	return (folded ^ folded >> 32) * UINT64_C(0x9e3779b97f4a7c15);
}

static inline bool gid_equal(const union ibv_gid *one, const union ibv_gid *other)
{
	return !memcmp(one, other, sizeof(*one));
}

static inline void gid_set_ipv4(union ibv_gid *gid, const void *address)
{
	*gid = (union ibv_gid){ .raw = { [10] = 0xff, 0xff } };
	memcpy(&gid->raw[12], address, 4);
}

#endif
