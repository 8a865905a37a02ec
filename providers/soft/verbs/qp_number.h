/* SPDX-License-Identifier: BSD-2-Clause */
/* Giving out a context's QP numbers. All of it needs all lanes locked. */
#ifndef SOFT_VERBS_QP_NUMBER_H
#define SOFT_VERBS_QP_NUMBER_H

#include "providers/soft/abi/xrc.h"
#include "providers/soft/hca/hca.h"

/* A domain's table. It stays mapped for as long as one of its QPs may have a number of ours. */
struct xrc_mapping {
	struct xrc_table *table;
	uint32_t users;
};

struct qp_numbers {
	uint32_t next_index;
	/* By index. Another process may hold such a QP after we let go; only the table tells. */
	struct xrc_mapping **xrc;
};

void xrc_mapping_put(struct hca *hca, struct xrc_mapping *mapping);

/* A number that no QP has, or -ENOMEM with a reason. */
int qp_number_find(struct hca *hca);
/* Keeps @number from being given out while that QP lives. Returns 0 or a negative errno. */
int qp_number_keep_for_xrc(struct hca *hca, uint32_t number, struct xrc_mapping *mapping);
/* Lets go of its table at once, if the XRC QP of @number has ended. */
void qp_number_release_xrc(struct hca *hca, uint32_t number);
void qp_numbers_free(struct hca *hca);

#endif
