/* SPDX-License-Identifier: BSD-2-Clause */
/* Socket addresses of the InfiniBand family, which hold a GID and a service id. */
#ifndef _RDMA_IB_H
#define _RDMA_IB_H

#include <endian.h>
#include <string.h>

#include <linux/types.h>

#ifndef AF_IB
#define AF_IB 27
#endif
#ifndef PF_IB
#define PF_IB AF_IB
#endif

struct ib_addr {
	union {
		__u8 uib_addr8[16];
		__be16 uib_addr16[8];
		__be32 uib_addr32[4];
		__be64 uib_addr64[2];
	} ib_u;
};

#define sib_addr8 ib_u.uib_addr8
#define sib_addr16 ib_u.uib_addr16
#define sib_addr32 ib_u.uib_addr32
#define sib_addr64 ib_u.uib_addr64
#define sib_raw ib_u.uib_addr8
#define sib_subnet_prefix ib_u.uib_addr64[0]
#define sib_interface_id ib_u.uib_addr64[1]

struct sockaddr_ib {
	unsigned short sib_family;
	__be16 sib_pkey;
	__be32 sib_flowinfo;
	struct ib_addr sib_addr;
	__be64 sib_sid;
	__be64 sib_sid_mask;
	__u64 sib_scope_id;
};

static inline int ib_addr_any(const struct ib_addr *addr)
{
	return !addr->sib_subnet_prefix && !addr->sib_interface_id;
}

static inline int ib_addr_loopback(const struct ib_addr *addr)
{
	return !addr->sib_subnet_prefix && be64toh(addr->sib_interface_id) == 1;
}

static inline void ib_addr_set(struct ib_addr *addr, __be32 w1, __be32 w2, __be32 w3, __be32 w4)
{
	const __be32 words[] = { w1, w2, w3, w4 };

	memcpy(addr, words, sizeof(words));
}

/* Orders addresses as memcmp() does. */
static inline int ib_addr_cmp(const struct ib_addr *a, const struct ib_addr *b)
{
	return memcmp(a->sib_raw, b->sib_raw, sizeof(a->sib_raw));
}

#endif
