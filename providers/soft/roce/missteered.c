// SPDX-License-Identifier: BSD-2-Clause
#include "providers/soft/roce/missteered.h"
#include "providers/soft/roce/reuseport_table.h"

struct trailer {
	struct ip_udp ip;
	uint64_t key; /* or any user of this host could pose as a peer */
};

/* As the filter of steering.c chooses. QP 1 belongs to none. */
static uint32_t context_of(const uint8_t *bth)
{
	uint32_t number = bth_is_xrc_request(bth[0]) ? xrceth_srq_num(bth) : bth_dest_qp(bth);

	return number == GSI_QP_NUM ? MAX_CONTEXTS : qp_num_context(number);
}

bool missteered_pass_on(struct roce_lane *lane, const struct ip_udp *ip, uint8_t *bytes,
			size_t size)
{
	const struct reuseport_table *table = lane->roce->port.table;
	uint32_t context = context_of(bytes);
	struct trailer trailer;

	if (likely(context == context_of(lane->buffers->received)) ||
	    context == lane->lane->hca->number || !table)
		return false;
	memset(&trailer, 0, sizeof(trailer));
	trailer.ip = *ip;
	trailer.key = table->key;
	tx_send_to_this_host(lane,
			     (struct iovec[]){ { bytes, size }, { &trailer, sizeof(trailer) } }, 2);
	return true;
}

void missteered_unwrap(const struct roce_lane *lane, struct gro_batch *batch)
{
	const struct reuseport_table *table = lane->roce->port.table;
	struct trailer trailer;

	if (!table || batch->size <= sizeof(trailer))
		return;
	memcpy(&trailer, lane->buffers->received + batch->size - sizeof(trailer), sizeof(trailer));
	if (trailer.key != table->key)
		return;
	batch->ip = trailer.ip;
	batch->stride = batch->size -= sizeof(trailer);
}
