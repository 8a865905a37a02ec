// SPDX-License-Identifier: BSD-2-Clause
#include <errno.h>
#include <stdlib.h>

#include "providers/soft/queues/send_queue.h"

#define MIN_INLINE 32

int send_queue_init(struct send_queue *sq, struct ibv_qp_cap *cap)
{
	uint32_t room = max(cap->max_inline_data, MIN_INLINE);

	sq->depth = cap->max_send_wr = max(cap->max_send_wr, 1);
	sq->max_sge = cap->max_send_sge = max(cap->max_send_sge, 1);
	room = align_up(max(room, sq->max_sge * sizeof(struct ibv_sge)), 8);
	sq->max_inline = cap->max_inline_data = room;
	sq->stride = sizeof(struct send_wqe) + room;
	sq->mask = round_up_pow2(sq->depth) - 1;
	sq->wqes = calloc(sq->mask + 1, sq->stride);
	return sq->wqes ? 0 : anyverbs_fail(ENOMEM, "no memory for %u send requests", sq->depth);
}
