/* SPDX-License-Identifier: BSD-2-Clause */
/* Which requests may overtake a read or an atomic, and the rule missing-fence. */
#ifndef SOFT_CHECK_ORDER_H
#define SOFT_CHECK_ORDER_H

#include "providers/soft/check/requests.h"

void order_note_post(struct checked_qp *qp, uint32_t position);
/* Before a fetch's copy goes to @iovs. It may put an overtaking request's bytes into that. */
void order_judge_fetch(struct checked_qp *qp, uint32_t position, const struct iov_list *iovs);

#endif
