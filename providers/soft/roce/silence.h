/* SPDX-License-Identifier: BSD-2-Clause */
/* Why a reliable QP hears nothing from its peer, as far as that can be known. */
#ifndef SOFT_ROCE_SILENCE_H
#define SOFT_ROCE_SILENCE_H

#include "providers/soft/roce/roce.h"

/* An attempt has just ended. The text is empty unless that was the last. */
struct anyverbs_text silence_cause(const struct roce_qp *state, uint64_t now) COLD;
/* Another begins. If a long packet is what goes unanswered, this tries a short one too. */
void silence_investigate(struct roce_qp *state) COLD;

#endif
