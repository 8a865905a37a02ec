// SPDX-License-Identifier: BSD-2-Clause
#include <stdlib.h>
#include <sys/mman.h>

#include "providers/soft/context.h"

void xrc_mapping_put(struct hca *hca, struct xrc_mapping *mapping)
{
	if (!mapping || --mapping->users)
		return;
	/* A child has no such mapping, and the addresses may be in other use. */
	if (!hca_is_inherited(hca))
		munmap(mapping->table, sizeof(*mapping->table));
	free(mapping);
}

static bool xrc_qp_has_index(struct hca *hca, uint32_t index)
{
	struct xrc_mapping **xrc = context_of(hca)->qp_numbers.xrc;

	if (!xrc || !xrc[index])
		return false;
	if (xrc[index]->table->targets[index].qpc.number == qp_num_of(hca->number, index))
		return true;
	xrc_mapping_put(hca, xrc[index]);
	xrc[index] = NULL;
	return false;
}

/* Numbers go round, so that what was meant for a destroyed QP meets no new one. */
int qp_number_find(struct hca *hca)
{
	for (uint32_t i = 0; i < MAX_QPS; i++) {
		uint32_t index = context_of(hca)->qp_numbers.next_index++ % MAX_QPS;

		if (!hca->qps[index] && !xrc_qp_has_index(hca, index))
			return qp_num_of(hca->number, index);
	}
	return anyverbs_fail(ENOMEM,
			     "all %d QP numbers of the context are in use, some by XRC QPs that "
			     "other contexts hold",
			     MAX_QPS);
}

int qp_number_keep_for_xrc(struct hca *hca, uint32_t number, struct xrc_mapping *mapping)
{
	struct qp_numbers *numbers = &context_of(hca)->qp_numbers;

	if (qp_num_context(number) != hca->number || xrc_qp_has_index(hca, qp_num_index(number)))
		return 0;
	numbers->xrc = numbers->xrc ?: calloc(MAX_QPS, sizeof(*numbers->xrc));
	if (!numbers->xrc)
		return anyverbs_fail(ENOMEM, "no memory for the table of XRC QPs");
	numbers->xrc[qp_num_index(number)] = mapping;
	mapping->users++;
	return 0;
}

void qp_number_release_xrc(struct hca *hca, uint32_t number)
{
	xrc_qp_has_index(hca, qp_num_index(number));
}

void qp_numbers_free(struct hca *hca)
{
	struct xrc_mapping **xrc = context_of(hca)->qp_numbers.xrc;

	for (uint32_t i = 0; xrc && i < MAX_QPS; i++)
		xrc_mapping_put(hca, xrc[i]);
	free(xrc);
}
