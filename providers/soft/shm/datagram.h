/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A unicast datagram whose GRH and Q_Key are those of the one before it in the ring leaves them
 * out, and has PACKET_SAME_HEADERS. Its entry is then that of a connected QP's send, and a short
 * one takes one cache line. Each end of the ring remembers the headers.
 */
#ifndef SOFT_SHM_DATAGRAM_H
#define SOFT_SHM_DATAGRAM_H

#include "providers/soft/abi/packet.h"
#include "providers/soft/hca/port.h"

#define MAX_DATAGRAM_BYTES 4096

struct sent_headers {
	const union ibv_gid *source_slot; /* NULL if the next datagram must carry its headers */
	union ibv_gid source;		  /* which that held */
	struct path path;
	uint32_t qkey;
};

struct received_headers {
	uint8_t grh[GRH_BYTES];
	uint32_t length; /* that grh is for */
	uint32_t qkey;
};

static inline void headers_note_sent(struct sent_headers *sent, const struct hca *hca,
				     const struct path *path, uint32_t qkey)
{
	const union ibv_gid *slot = &path_source(hca, path)->gid;

	*sent = (struct sent_headers){ slot, *slot, *path, qkey };
}

static ALWAYS_INLINE bool headers_are_same(const struct sent_headers *sent, const struct path *path,
					   uint32_t qkey)
{
	const struct path *last = &sent->path;

	return likely(sent->source_slot && qkey == sent->qkey &&
		      !memcmp(path->dgid.raw, last->dgid.raw, sizeof(path->dgid)) &&
		      path->flow_label == last->flow_label && path->link == last->link &&
		      path->port_num == last->port_num && path->sgid_index == last->sgid_index &&
		      path->traffic_class == last->traffic_class &&
		      !memcmp(sent->source_slot->raw, sent->source.raw, sizeof(sent->source)));
}

/* Writes the GRH for a datagram of @length bytes. */
static ALWAYS_INLINE void headers_write_grh(struct received_headers *received, void *grh,
					    uint32_t length)
{
	if (length != received->length) {
		grh_set_length(received->grh, length);
		received->length = length;
	}
	memcpy(grh, received->grh, GRH_BYTES);
}

/*
 * For every unicast datagram, whatever becomes of it. Makes @packet one that has its headers, and
 * returns its payload, which may be in @room; or NULL if it is nonsense.
 */
void *headers_restore(struct received_headers *received, struct packet *packet, void *payload,
		      uint8_t room[GRH_BYTES + MAX_DATAGRAM_BYTES]);

#endif
