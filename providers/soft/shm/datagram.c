// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/shm/datagram.h"

void *headers_restore(struct received_headers *received, struct packet *packet, void *payload,
		      uint8_t room[GRH_BYTES + MAX_DATAGRAM_BYTES])
{
	if (!(packet->flags & PACKET_SAME_HEADERS)) {
		if (packet->length < GRH_BYTES)
			return NULL;
		memcpy(received->grh, payload, GRH_BYTES);
		received->length = packet->length - GRH_BYTES;
		received->qkey = packet->deth.qkey;
		return payload;
	}
	if (packet->length > MAX_DATAGRAM_BYTES)
		return NULL;
	headers_write_grh(received, room, packet->length);
	memcpy(room + GRH_BYTES, payload, packet->length);
	packet->length += GRH_BYTES;
	packet->deth.qkey = received->qkey;
	return room;
}
